"""What a user passes as DATA, with its selection, and the one place that opens it."""
