"""Classifiers from few labels, refining and the labelling page."""
