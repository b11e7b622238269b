"""A released import path, kept as a re-export."""

from cl_core.classifiers.drift import drift_sums, moved

__all__ = ["drift_sums", "moved"]
