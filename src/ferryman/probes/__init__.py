"""Classifiers on embeddings, as scikit-learn estimators. They use the embeddings as given."""

from ferryman.probes.knn import KNNClassifier
from ferryman.probes.linear import LinearProbe
from ferryman.probes.means import AugmentedMeanClassifier, MeanClassifier, NearestMeanClassifier

__all__ = [
    "AugmentedMeanClassifier",
    "KNNClassifier",
    "LinearProbe",
    "MeanClassifier",
    "NearestMeanClassifier",
]
