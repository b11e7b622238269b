"""Scores an image by the cosine of its projected feature with each class name's."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.models.heads import TaskHeads

_BATCH_SIZE = 256


class TextHead(TaskHeads):
    """All tasks train the one `projection` and scale. `texts` (classes seen, joint width) is frozen."""

    texts: Tensor

    def __init__(self, projection: Tensor, log_scale: Tensor) -> None:
        super().__init__(len(projection))
        self.projection = nn.Parameter(projection.clone())
        self.log_scale = nn.Parameter(log_scale.clone())
        self.register_buffer("texts", torch.zeros(0, projection.shape[1]))

    def add(self, classes: range) -> None:
        self.classes.append(classes)
        self.texts = F.pad(self.texts, (0, 0, 0, classes.stop - len(self.texts)))

    def newest(self, features: Tensor) -> Tensor:
        return self(features)[:, self.classes[-1].start :]

    def forward(self, features: Tensor) -> Tensor:
        return self.log_scale.exp() * F.normalize(features @ self.projection, dim=-1) @ self.texts.T


@torch.enable_grad()
def refined_projection(head: TextHead, features: Tensor, labels: Tensor, epochs: int, temperature: float) -> Tensor:
    """The projection after learning to tell all classes seen apart. The head itself is left as it is."""
    head = copy.deepcopy(head).requires_grad_(False)
    projection = head.projection.requires_grad_(True)
    features, labels = features.to(projection), labels.to(projection.device)
    optimizer = torch.optim.SGD([projection], lr=1e-3, momentum=0.9, weight_decay=1e-4)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(_BATCH_SIZE):
            optimizer.zero_grad()
            F.cross_entropy(head(features[rows]) / temperature, labels[rows]).backward()
            optimizer.step()
    return projection.detach().cpu()
