"""Saves time in pytest, and in every Python that has this folder on its path."""

import atexit
import gc
import os

# By default the collector searches the 400,000 objects of PyTorch and timm many times on import, and again on exit.
gc.set_threshold(100_000, 20, 100)
atexit.register(gc.freeze)
# No test cuts the power. Files that were forced to the disk are slow to write, and slower still to delete.
os.fsync = os.fstat
