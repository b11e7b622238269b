"""All that the closed-form classifiers keep of a task's features."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.errors import InputError

_SUMS = ("counts", "class_sums", "products")


def class_sums(features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
    members = F.one_hot(labels.to(features.device), classes).to(features.dtype)
    return {"counts": members.sum(0), "class_sums": members.T @ features, "products": features.T @ features}


def added(earlier: dict[str, Tensor], newest: dict[str, Tensor]) -> dict[str, Tensor]:
    """The sums over all tasks. The earlier ones have rows for fewer classes, or are not there yet."""
    totals = {name: newest[name].clone() for name in _SUMS if name in newest}
    for name in totals.keys() & earlier.keys():
        totals[name][: len(earlier[name])] += earlier[name]
    return totals


def centre_of(means: Tensor) -> Tensor:
    """Where angles are measured from: halfway to the mean of the class means. All the way would leave a class that lies
    between the others, or alone, no direction of its own."""
    return 0.5 * means.mean(0)


def with_empty_classes(sums: dict[str, Tensor], first: int, count: int) -> dict[str, Tensor]:
    """The sums by class, with so many rows of zeros from the row `first` on."""
    return {
        name: torch.cat([rows[:first], rows.new_zeros(count, *rows.shape[1:]), rows[first:]])
        for name, rows in sums.items()
        if name in ("counts", "class_sums")
    }


def without_classes(sums: dict[str, Tensor], labels: list[int]) -> dict[str, Tensor]:
    """The sums with these classes' rows emptied. How their images varied about their means stays in `products`."""
    rest = {name: sums[name].clone() for name in _SUMS if name in sums}
    if "products" in rest:
        totals = sums["class_sums"][labels]
        rest["products"] -= (totals / sums["counts"][labels, None].clamp(min=1)).T @ totals
        rest["class_sums"][labels] = 0
    rest["counts"][labels] = 0
    return rest


@contextmanager
def solving_with(key: str, penalty: float) -> Iterator[None]:
    """Turn a solver's failure on these sums into a message that names the penalty's setting."""
    try:
        yield
    except torch.linalg.LinAlgError:
        raise InputError(
            f"The classifier cannot be fitted with {key}={penalty:g}: the features' matrix is singular. "
            f"Raise {key}, or lower train.lr if training has made all features alike."
        ) from None
