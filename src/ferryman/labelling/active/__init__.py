"""Active learning: what to ask next, what the answers teach, and when to stop."""
