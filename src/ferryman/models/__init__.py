"""Classifiers: fitted, stored and exported, or brought by the user."""
