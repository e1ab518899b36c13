"""Augmentation of a whole batch on its own device, with fresh parameters for every image."""
