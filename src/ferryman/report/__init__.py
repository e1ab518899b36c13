"""Pages and figures, made from finished results."""
