"""A released import path, kept as a re-export."""

from cl_core.training.model import ContinualModel

__all__ = ["ContinualModel"]
