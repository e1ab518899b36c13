"""Classifiers on embeddings, as scikit-learn estimators."""

from ferryman.classifiers.few_labels import FewLabelClassifier
from ferryman.classifiers.probes import (
    AugmentedMeanClassifier,
    KNNClassifier,
    LinearProbe,
    MeanClassifier,
    NearestMeanClassifier,
)

__all__ = [
    "AugmentedMeanClassifier",
    "FewLabelClassifier",
    "KNNClassifier",
    "LinearProbe",
    "MeanClassifier",
    "NearestMeanClassifier",
]
