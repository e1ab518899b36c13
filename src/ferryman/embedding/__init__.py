"""From whatever network a user names, and images, to embeddings and logits."""
