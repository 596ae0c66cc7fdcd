"""Whole steps for Python programs and the command line. docs/python.md shows them in use.

Matplotlib, pandas and SciPy take seconds to import, so each step imports what it needs.
"""
