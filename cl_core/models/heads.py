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
        """Logits (n, all classes seen)."""
        return torch.cat([layer(features) for layer in self.layers], dim=1)
