"""A released import path, kept as a re-export."""

from cl_core.classifiers.class_sums import added, class_sums

__all__ = ["added", "class_sums"]
