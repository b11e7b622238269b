"""How strange a feature is among the known classes, from their means and pooled covariance."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import centre_of

WEIGHTS = ("centre", "whitening", "directions")
_SHRINKAGE = 2.0
"""In units of the mean variance. Directions that the known classes hardly vary in are mostly noise."""


def fit_novelty(sums: dict[str, Tensor]) -> dict[str, Tensor]:
    """The `WEIGHTS`, from `class_sums` of features."""
    present = sums["counts"] > 0
    counts, totals = sums["counts"][present], sums["class_sums"][present]
    means = totals / counts[:, None]
    variances, axes = torch.linalg.eigh(sums["products"] - means.T @ totals)
    floor = 1e-9 * sums["products"].diagonal().mean()
    whitening = axes * (variances.clamp(min=0) / variances.mean().clamp(min=floor) + _SHRINKAGE).rsqrt() @ axes.T
    centre = centre_of(means)
    return {"centre": centre, "whitening": whitening, "directions": F.normalize((means - centre) @ whitening)}


def novelty(features: Tensor, centre: Tensor, whitening: Tensor, directions: Tensor) -> Tensor:
    """(n,), from 0 to 2: one minus the highest cosine with a class mean, after centring and whitening."""
    return 1 - (F.normalize((features - centre) @ whitening) @ directions.T).amax(1)
