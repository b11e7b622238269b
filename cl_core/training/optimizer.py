"""A released import path, kept as a re-export."""

from cl_core.training.step import TaskOptimizer

__all__ = ["TaskOptimizer"]
