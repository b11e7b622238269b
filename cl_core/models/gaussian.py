"""A released import path, kept as a re-export."""

from cl_core.classifiers.gaussian import GaussianClassifier, GaussianSettings

__all__ = ["GaussianClassifier", "GaussianSettings"]
