"""Classifier alignment, for SLCA and SSIAT: all head rows train together on draws from a Gaussian per class."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cl_core.classifiers.replay import Gaussians, draw, fit_gaussians, moments
from cl_core.data.scenario import Task
from cl_core.methods.shared.settings import AlignmentSettings


def gaussians_to_keep(task: Task, features: Tensor, labels: Tensor, ridge: float) -> dict[str, Tensor]:
    """The task's Gaussians, as entries `gaussians.<task>.*` for `kept`."""
    fitted = fit_gaussians(moments(features, labels, task.classes), task.classes, features.dtype, ridge)
    return {f"gaussians.{task.index}.{part}": value for part, value in fitted._asdict().items()}


def kept_gaussians(kept: dict[str, Tensor], tasks: int) -> list[Gaussians]:
    return [Gaussians(*(kept[f"gaussians.{task}.{part}"] for part in Gaussians._fields)) for task in range(tasks)]


def gaussians_without(kept: dict[str, Tensor], labels: list[int]) -> dict[str, Tensor]:
    """The entries `gaussians.<task>.*` of `kept`, without these classes."""
    return {
        name: rows[~torch.isin(kept[f"{name.rpartition('.')[0]}.labels"], torch.tensor(labels))]
        for name, rows in kept.items()
        if name.startswith("gaussians.")
    }


@torch.enable_grad()
def aligned(
    start: Sequence[Tensor], loss: Callable[..., Tensor], tasks: Sequence[Gaussians], settings: AlignmentSettings
) -> list[Tensor]:
    """Copies of the head's tensors, trained on the CPU to lower `loss(features, labels, *tensors)`."""
    head = [tensor.detach().to("cpu", copy=True).requires_grad_() for tensor in start]
    # Both official implementations shrink the means of older tasks, by up to a tenth.
    shrunk = [task._replace(means=task.means * (0.9 + 0.1 * (i + 1) / len(tasks))) for i, task in enumerate(tasks)]
    optimizer = torch.optim.SGD(head, settings.align_lr, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.align_epochs)
    for _ in range(settings.align_epochs):
        features, labels = draw(shrunk, settings.align_samples)
        for chosen in torch.randperm(len(labels)).split(settings.align_samples):
            optimizer.zero_grad()
            loss(features[chosen], labels[chosen], *head).backward()
            optimizer.step()
        schedule.step()
    return [tensor.detach() for tensor in head]
