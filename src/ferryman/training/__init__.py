"""The training loop, with its recipes, checkpoints and processes. It knows no method by name."""
