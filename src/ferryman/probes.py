"""Classifiers on embeddings, as scikit-learn estimators. They use the embeddings as given."""

from ferryman.classifiers.probes import (
    AugmentedMeanClassifier,
    KNNClassifier,
    LinearProbe,
    MeanClassifier,
    NearestMeanClassifier,
)

__all__ = [
    "AugmentedMeanClassifier",
    "KNNClassifier",
    "LinearProbe",
    "MeanClassifier",
    "NearestMeanClassifier",
]
