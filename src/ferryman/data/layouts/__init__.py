"""One reader a layout. Each is `read(container, choice)` and gives None for other layouts."""
