"""The quantities and bounds that the two papers define."""
