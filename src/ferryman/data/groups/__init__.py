"""The groups that images come in: the ways to read them, and the choice among those."""
