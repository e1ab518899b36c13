"""The audit and the monitor."""
