"""Measures, statistics and repeated experiments."""
