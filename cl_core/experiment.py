"""A released import path, kept as a re-export."""

from cl_core.training.experiment import Experiment

__all__ = ["Experiment"]
