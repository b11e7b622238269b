"""The measures of `benchmark.py`, one to a module, and what they and `first_gpu.py` need."""
