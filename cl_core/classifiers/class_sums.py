"""All that the closed-form classifiers keep of a task's features."""

import torch.nn.functional as F
from torch import Tensor


def class_sums(features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
    members = F.one_hot(labels, classes).to(features)
    return {"counts": members.sum(0), "class_sums": members.T @ features, "products": features.T @ features}


def added(earlier: dict[str, Tensor], newest: dict[str, Tensor]) -> dict[str, Tensor]:
    """The sums over all tasks. The earlier ones have rows for fewer classes, or are not there yet."""
    totals = {name: newest[name].clone() for name in ("counts", "class_sums", "products")}
    for name in totals.keys() & earlier.keys():
        totals[name][: len(earlier[name])] += earlier[name]
    return totals
