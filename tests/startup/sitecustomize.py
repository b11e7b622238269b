"""Makes the garbage collector run less often, in pytest and in every Python that has this folder on its path.

By default it searches the 400,000 objects of PyTorch and timm many times while they are imported, and again on exit.
"""

import atexit
import gc

gc.set_threshold(100_000, 20, 100)
atexit.register(gc.freeze)
