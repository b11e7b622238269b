"""All that the closed-form classifiers keep of a task's features."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.products import products_of
from cl_core.errors import InputError

_BY_CLASS = ("counts", "class_sums", "contrasts", "contrast_weights")
_SUMS = (*_BY_CLASS, "products")


def class_sums(features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
    """From features (n, width), or (n, views, width), where an image's views together count as one image."""
    views = with_views(features)
    members = F.one_hot(labels.to(features.device), classes).to(features.dtype)
    products = products_of(views.flatten(0, 1)).div_(views.shape[1])
    return {"counts": members.sum(0), "class_sums": members.T @ views.mean(1), "products": products}


def with_views(features: Tensor) -> Tensor:
    return features if features.ndim == 3 else features[:, None]


def class_means(sums: dict[str, Tensor]) -> Tensor:
    """Zeros for a class with no image."""
    return sums["class_sums"] / sums["counts"][:, None].clamp(min=1)


def added(earlier: dict[str, Tensor], newest: dict[str, Tensor], sign: int = 1) -> dict[str, Tensor]:
    """The sums over all tasks. The earlier ones have rows for fewer classes, or are not there yet."""
    totals = {name: sign * newest[name] for name in _SUMS if name in newest}
    for name in totals.keys() & earlier.keys():
        totals[name][: len(earlier[name])] += earlier[name]
    return totals


def with_empty_classes(sums: dict[str, Tensor], first: int, count: int) -> dict[str, Tensor]:
    """The sums by class, with so many rows of zeros from the row `first` on."""
    return {name: with_empty_rows(rows, first, count) for name, rows in sums.items() if name in _BY_CLASS}


def with_empty_rows(rows: Tensor, first: int, count: int) -> Tensor:
    return torch.cat([rows[:first], rows.new_zeros(count, *rows.shape[1:]), rows[first:]])


def regrouped(sums: dict[str, Tensor], rows: Tensor, classes: int) -> dict[str, Tensor]:
    """The sums, had the images of each class been labelled with its entry in `rows`, among so many `classes`."""
    moved = {name: regrouped_rows(sums[name], rows, classes) for name in _BY_CLASS if name in sums}
    return moved | {"products": sums["products"]}


def regrouped_rows(by_class: Tensor, rows: Tensor, classes: int) -> Tensor:
    return by_class.new_zeros(classes, *by_class.shape[1:]).index_add_(0, rows[: len(by_class)], by_class)


def without_classes(sums: dict[str, Tensor], labels: list[int]) -> dict[str, Tensor]:
    """The sums with these classes' rows emptied. How their images varied about their means stays in `products`."""
    rest = {name: sums[name].index_fill(0, torch.tensor(labels), 0) for name in _BY_CLASS if name in sums}
    between = class_means(sums)[labels] * sums["counts"][labels, None].sqrt()
    return rest | {"products": sums["products"] - products_of(between)}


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
