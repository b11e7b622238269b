"""RanPAC (McDonnell et al., NeurIPS 2023): adapters for the first task, then ridge regression on a random layer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.methods.adapters.first_task import MOST_AT_ONCE, RidgeAfterAdapting
from cl_core.methods.adapters.settings import RanPACSettings
from cl_core.methods.contract import Output
from cl_core.models.backbone import Backbone

PENALTIES = [10.0**power for power in range(-8, 9)]


class RanPAC(RidgeAfterAdapting):
    """The regression reads relu(f·W), with W the `projection` (D, width). Without a random layer, it reads f."""

    Settings = RanPACSettings
    projection: Tensor

    def __init__(self, settings: RanPACSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.register_buffer("projection", torch.randn(backbone.width, settings.width))
        self.register_buffer("weight", torch.zeros(0, settings.width or backbone.width))

    def forward(self, batch: Batch) -> Output:
        return Output(self.backbone(batch.images, adapters=self.adapters.by_block() if self.adapters else None))

    def inputs(self, features: Tensor) -> Tensor:
        if not self.projection.shape[1]:
            return features
        return F.relu(features @ self.projection.to(features.device).to(features.dtype))

    def penalty(self, features: Tensor, labels: Tensor) -> float:
        sample = torch.randperm(len(labels))[:MOST_AT_ONCE].to(labels.device)
        targets = F.one_hot(labels[sample], len(self.weight)).double()
        return PENALTIES[int(held_out_errors(self.inputs(features[sample]), targets).argmin())]


def held_out_errors(hidden: Tensor, targets: Tensor) -> Tensor:
    """For each of `PENALTIES`, the squared error on the last fifth of the rows of a ridge fit to the others."""
    cut = max(1, int(0.8 * len(hidden)))
    fit, rest = hidden[:cut], hidden[cut:]
    if cut < hidden.shape[1]:  # either decomposition serves all penalties, and this one is much faster on a wide layer
        squares, left = torch.linalg.eigh(fit @ fit.T)
        rest = rest @ fit.T @ left
    else:
        left, values, right = torch.linalg.svd(fit, full_matrices=False)
        squares, rest = values**2, rest @ right.T * values
    fitted = left.T @ targets[:cut]
    predictions = (rest / (squares.clamp(min=0) + penalty) @ fitted for penalty in PENALTIES)
    return torch.stack([(predicted - targets[cut:]).square().sum() for predicted in predictions])
