"""A linear head per task."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


@torch.no_grad()
def clear_rows(labels: list[int], classes: range, *tensors: Tensor, value: float = 0) -> None:
    """Overwrite these labels' rows in tensors that have a row for each of `classes`."""
    for tensor in tensors:
        tensor[[label - classes.start for label in labels if label in classes]] = value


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

    def add_initialized(self, classes: range, initialize: Callable[[Tensor], object]) -> None:
        """Add a head whose weights `initialize` draws, and whose biases are zero."""
        self.add(classes)
        initialize(self.layers[-1].get_parameter("weight"))
        nn.init.zeros_(self.layers[-1].get_parameter("bias"))

    def remove_classes(self, labels: list[int]) -> None:
        """Clear their rows in each head's last linear layer."""
        for classes, layer in zip(self.classes, self.layers, strict=False):
            if linear := [part for part in layer.modules() if isinstance(part, nn.Linear)]:
                clear_rows(labels, classes, *linear[-1].parameters())

    def newest(self, features: Tensor) -> Tensor:
        """Logits (n, the newest task's classes)."""
        return self.layers[-1](features)

    def forward(self, features: Tensor) -> Tensor:
        """Logits (n, all classes seen). Where tasks are domains of the same classes, their heads are averaged."""
        return self._joined([layer(features) for layer in self.layers], dim=1)

    def earlier(self, features: Tensor) -> Tensor:
        """The same without the newest head."""
        return self._joined([layer(features) for layer in list(self.layers)[:-1]], dim=1)

    def of_chosen(self, by_task: list[Tensor], tasks: Tensor) -> Tensor:
        """Logits (n, all classes seen) from each head's: those of the image's own of `tasks`.

        Other classes get the lowest finite number, so that a softmax stays defined once a task's classes are removed.
        """
        scores = by_task[0].new_full((len(tasks), self.classes[-1].stop), torch.finfo(by_task[0].dtype).min)
        for task, (classes, logits) in enumerate(zip(self.classes, by_task, strict=True)):
            columns = slice(classes.start, classes.stop)
            scores[:, columns] = torch.where(tasks[:, None] == task, logits, scores[:, columns])
        return scores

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
