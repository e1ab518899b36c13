"""Networks that turn images into embeddings, and how they are saved and loaded."""
