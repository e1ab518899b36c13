"""The task of any number of tags per image."""
