"""The command line, made from the verbs' own declarations."""
