"""Training an encoder: accuracy, speed and robustness."""
