"""Pretraining and refining: their plans, their run folders, and the training loop."""
