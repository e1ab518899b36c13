"""A script for each published figure. Run them as `python -m benchmarks.FOLDER.NAME`."""
