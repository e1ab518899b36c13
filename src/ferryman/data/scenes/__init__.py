"""Scenes and slides, which are read a window at a time, and the labels that lie on them."""
