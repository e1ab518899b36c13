"""The names of a stored encoder's files, for code that starts without torch."""

WEIGHTS_FILE, DESCRIPTION_FILE = "encoder.safetensors", "encoder.json"
