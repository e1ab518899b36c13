"""How images are read: bands, resizing and size."""
