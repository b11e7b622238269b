"""A linear head per task."""

import torch
from torch import Tensor, nn


class TaskHeads(nn.Module):
    """Only the newest head trains, so neither gradients nor weight decay can move an earlier one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList()
        self.classes: list[range] = []

    def add(self, classes: range) -> None:
        self.requires_grad_(False)
        self.layers.append(nn.Linear(self.width, len(classes)))
        self.classes.append(classes)

    def newest(self, features: Tensor) -> Tensor:
        """Logits (n, the newest task's classes)."""
        return self.layers[-1](features)

    def forward(self, features: Tensor) -> Tensor:
        """Logits (n, all classes seen). Where tasks are domains of the same classes, their heads are averaged."""
        by_classes: dict[range, list[Tensor]] = {}
        for classes, layer in zip(self.classes, self.layers, strict=True):
            by_classes.setdefault(classes, []).append(layer(features))
        return torch.cat([torch.stack(logits).mean(0) for logits in by_classes.values()], dim=1)

    def rows(self) -> tuple[Tensor, Tensor]:
        """The weights (rows, width) and biases of all heads, oldest first."""
        weights, biases = (torch.cat([getattr(layer, name) for layer in self.layers]) for name in ("weight", "bias"))
        return weights, biases
