"""One reader per image format. Each gives the stored bands as a `Raster`, before any scaling."""
