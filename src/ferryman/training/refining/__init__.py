"""Fit a frozen encoder to a set of images, from a few embedded views of each."""
