"""What RanPAC, EASE and SSIAT share: an adapter beside every block's MLP, trained under a cosine head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.methods.shared.settings import AdapterSettings
from cl_core.models.adapters import BlockAdapters, Bottleneck
from cl_core.models.backbone import Backbone


class AdapterSet(nn.ModuleList):
    def __init__(self, settings: AdapterSettings, backbone: Backbone) -> None:
        super().__init__(Bottleneck(backbone.width, settings.hidden, settings.dropout) for _ in range(backbone.depth))

    def by_block(self) -> list[BlockAdapters]:
        return [BlockAdapters(mlp=adapter) for adapter in self]


class ScratchHead(nn.Module):
    """Scores one task's classes by σ·cos(f, w). It serves training alone."""

    def __init__(self, width: int, classes: range, scale: float) -> None:
        super().__init__()
        self.classes = classes
        self.weight = nn.Parameter(torch.empty(len(classes), width).uniform_(-(width**-0.5), width**-0.5))
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * cosines(features, self.weight)

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self(features), labels - self.classes.start, reduction="none")


def cosines(features: Tensor, rows: Tensor) -> Tensor:
    """(n, rows)"""
    return F.linear(F.normalize(features), F.normalize(rows))
