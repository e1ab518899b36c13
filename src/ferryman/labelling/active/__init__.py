"""Active learning: which image to ask about next, and when to stop."""
