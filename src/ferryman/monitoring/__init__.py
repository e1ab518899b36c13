"""Watch a deployed classifier batch by batch: a stored reference, an alarm and a history."""
