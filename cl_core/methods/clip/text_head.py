"""Scores an image by the cosine of its projected feature with each class name's."""

import copy
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.models.heads import TaskHeads

_BATCH_SIZE = 256


class TextHead(TaskHeads):
    """All tasks train the one `projection`, any `bias` and the scale. `texts` (classes seen, joint width) is frozen."""

    texts: Tensor

    def __init__(self, projection: Tensor, log_scale: Tensor, bias: bool = False) -> None:
        super().__init__(len(projection))
        self.projection = nn.Parameter(projection.clone())
        self.bias = nn.Parameter(projection.new_zeros(projection.shape[1])) if bias else None
        self.log_scale = nn.Parameter(log_scale.clone())
        self.register_buffer("texts", torch.zeros(0, projection.shape[1]))

    def add(self, classes: range) -> None:
        self.classes.append(classes)
        self.texts = F.pad(self.texts, (0, 0, 0, classes.stop - len(self.texts)))

    def newest(self, features: Tensor) -> Tensor:
        return self(features)[:, self.classes[-1].start :]

    def forward(self, features: Tensor) -> Tensor:
        projected = features @ self.projection
        if self.bias is not None:
            projected = projected + self.bias
        return self.log_scale.exp() * F.normalize(projected, dim=-1) @ self.texts.T


@torch.enable_grad()
def refined_projection(
    head: TextHead, epochs: Iterable[tuple[Tensor, Tensor]], temperature: float, nesterov: bool = False
) -> dict[str, Tensor]:
    """The `projection` and any `bias`, after learning from each epoch's features and labels of all classes seen.

    The head itself is left as it is.
    """
    head = copy.deepcopy(head).requires_grad_(False)
    tuned = {name: value.requires_grad_(True) for name, value in head.named_parameters() if name != "log_scale"}
    groups = [{"params": [value], "weight_decay": 0 if name == "bias" else 1e-4} for name, value in tuned.items()]
    optimizer = torch.optim.SGD(groups, lr=1e-3, momentum=0.9, nesterov=nesterov)
    for drawn, drawn_labels in epochs:
        features, labels = drawn.to(head.projection), drawn_labels.to(head.projection.device)
        for rows in torch.randperm(len(labels)).split(_BATCH_SIZE):
            optimizer.zero_grad()
            F.cross_entropy(head(features[rows]) / temperature, labels[rows]).backward()
            optimizer.step()
    return {name: value.detach().cpu() for name, value in tuned.items()}
