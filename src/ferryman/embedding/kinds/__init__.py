"""One file for each kind of network. Its `open_network` gives None for any other kind."""
