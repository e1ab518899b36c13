"""Figures and the HTML page, from finished results."""
