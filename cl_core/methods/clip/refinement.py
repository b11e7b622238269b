"""A released import path, kept as a re-export."""

from cl_core.classifiers.replay import Gaussians, draw, fit_gaussians, moments
from cl_core.methods.clip.text_head import refined_projection

__all__ = ["Gaussians", "draw", "fit_gaussians", "moments", "refined_projection"]
