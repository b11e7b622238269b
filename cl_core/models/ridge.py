"""A released import path, kept as a re-export."""

from cl_core.classifiers.ridge import RidgeClassifier, RidgeSettings

__all__ = ["RidgeClassifier", "RidgeSettings"]
