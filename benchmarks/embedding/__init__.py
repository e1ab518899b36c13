"""How fast images are embedded."""
