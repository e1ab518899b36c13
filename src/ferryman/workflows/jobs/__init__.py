"""`embed` and `predict` as long jobs: one part at a time, on this machine or on a Ray cluster."""
