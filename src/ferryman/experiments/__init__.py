"""The experiments of both papers, one file each, built from the verbs."""
