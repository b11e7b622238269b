"""A linear head per task."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class TaskHeads(nn.Module):
    """Only the newest head trains, so neither gradients nor weight decay can move an earlier one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList()
        self.classes: list[range] = []

    def add(self, classes: range, initialize: Callable[[Tensor], object] | None = None) -> None:
        """`initialize` draws the weights in place of PyTorch's default, and the biases then start at zero."""
        self.requires_grad_(False)
        layer = nn.Linear(self.width, len(classes))
        if initialize:
            initialize(layer.weight)
            nn.init.zeros_(layer.bias)
        self.layers.append(layer)
        self.classes.append(classes)

    def newest(self, features: Tensor) -> Tensor:
        """Logits (n, the newest task's classes)."""
        return self.layers[-1](features)

    def forward(self, features: Tensor, tasks: int | None = None) -> Tensor:
        """Logits (n, all classes seen), or those of the first so many `tasks`. Heads of the same classes are averaged."""
        return self._joined([layer(features) for layer in list(self.layers)[:tasks]], dim=1)

    def by_class(self) -> tuple[Tensor, Tensor]:
        """The weights (classes seen, width) and biases of the one layer that gives the same logits."""
        weights, biases = ([getattr(layer, name) for layer in self.layers] for name in ("weight", "bias"))
        return self._joined(weights, dim=0), self._joined(biases, dim=0)

    def rows(self) -> tuple[Tensor, Tensor]:
        """The weights (rows, width) and biases of all heads, oldest first."""
        weights, biases = (torch.cat([getattr(layer, name) for layer in self.layers]) for name in ("weight", "bias"))
        return weights, biases

    def _joined(self, by_task: list[Tensor], dim: int) -> Tensor:
        by_classes: dict[range, list[Tensor]] = {}
        for classes, values in zip(self.classes, by_task, strict=False):
            by_classes.setdefault(classes, []).append(values)
        return torch.cat([torch.stack(values).mean(0) for values in by_classes.values()], dim=dim)
