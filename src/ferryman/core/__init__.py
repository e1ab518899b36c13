"""What every layer shares: errors, atomic writes, progress and the embeddings file."""
