"""Classifiers on embeddings, as scikit-learn estimators, and their adaptation to a target."""
