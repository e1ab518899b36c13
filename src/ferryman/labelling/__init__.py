"""`label`: the local page on which a person labels images."""
