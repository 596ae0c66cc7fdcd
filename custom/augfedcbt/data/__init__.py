"""Cohorts: the file format, readers, checks and a synthetic example."""
