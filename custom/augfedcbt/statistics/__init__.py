"""Regression, harmonisation and norms as plain mathematics on arrays and sums."""
