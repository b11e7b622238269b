"""The measures of `benchmark.py`, one to a module."""
