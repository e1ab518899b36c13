"""Watch a deployed classifier batch by batch: a stored reference, a history and alerts."""
