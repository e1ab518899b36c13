"""Folders and archives behind one interface, so that every layout can be read from any of them."""
