"""Load any network that a user names, and run it on images to get embeddings and logits."""
