"""All that the closed-form classifiers keep of a task's features."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.errors import InputError


def class_sums(features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
    members = F.one_hot(labels, classes).to(features)
    return {"counts": members.sum(0), "class_sums": members.T @ features, "products": features.T @ features}


def added(earlier: dict[str, Tensor], newest: dict[str, Tensor]) -> dict[str, Tensor]:
    """The sums over all tasks. The earlier ones have rows for fewer classes, or are not there yet."""
    totals = {name: newest[name].clone() for name in ("counts", "class_sums", "products")}
    for name in totals.keys() & earlier.keys():
        totals[name][: len(earlier[name])] += earlier[name]
    return totals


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
