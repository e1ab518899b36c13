"""Carry a classifier from one domain to another, with few target labels or none."""
