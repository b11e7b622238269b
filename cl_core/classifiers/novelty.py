"""How strange a feature is among the known classes, from their means and the main axes that they vary along."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.products import square

WEIGHTS = ("centre", "axes", "directions")
_SHRINKAGE = 2.0
"""In units of the mean variance. Directions that the known classes hardly vary in are mostly noise."""
_MOST_AXES, _IMAGES_PER_AXIS = 32, 8
"""The axes are shipped with a model. All of them would span its training images, and so tell them from others."""


def fit_novelty(sums: dict[str, Tensor]) -> dict[str, Tensor]:
    """The `WEIGHTS`, from `class_sums` of features."""
    present = sums["counts"] > 0
    counts, totals = sums["counts"][present], sums["class_sums"][present]
    means, products = totals / counts[:, None], square(sums["products"], totals.shape[1])
    variances, axes = torch.linalg.eigh(products - means.T @ totals)
    relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-9 * products.diagonal().mean())
    damping = 1 - (1 + relative / _SHRINKAGE).rsqrt()
    damping[: max(0, len(axes) - min(_MOST_AXES, int((counts - 1).sum()) // _IMAGES_PER_AXIS))] = 0
    axes = (axes * damping.sqrt()).T[-_MOST_AXES:].contiguous()
    centre = means.mean(0) / 2  # all the way would leave a class between the others, or alone, no direction of its own
    return {"centre": centre, "axes": axes, "directions": _direction(means - centre, axes)}


def novelty(features: Tensor, centre: Tensor, axes: Tensor, directions: Tensor) -> Tensor:
    """(n,), from 0 to 2: the least of the `angles`."""
    return angles(features, centre, axes, directions).amin(1)


def angles(features: Tensor, centre: Tensor, axes: Tensor, directions: Tensor) -> Tensor:
    """(n, classes with an image): one minus the cosine with each class's mean, after centring and damping the axes."""
    return 1 - _direction(features - centre, axes) @ directions.T


def _direction(features: Tensor, axes: Tensor) -> Tensor:
    return F.normalize(features - features @ axes.T @ axes)
