"""A released import path, kept as a re-export."""

from cl_core.training.step import TrainingStep as BatchGradient
from cl_core.training.step import images_that_fit

__all__ = ["BatchGradient", "images_that_fit"]
