"""OVOR (Huang et al., ICLR 2024): one prefix for all tasks, and heads that learn to reject made-up outliers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Output, Stage, TaskWork, linear_in_totals
from cl_core.methods.prompts.settings import OVORSettings
from cl_core.models.backbone import Backbone, Prefix
from cl_core.transfers import DeviceCopies

_SHORT_BLOCKS = 2
_DISTANCES_AT_ONCE = 1024


class OVOR(Method):
    """`prefix` has rows (keys or values, L, D) for each block. `kept` holds the `outliers` while the head trains."""

    Settings = OVORSettings
    settings: OVORSettings

    def __init__(self, settings: OVORSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        backbone.require_prefixes(settings.blocks, "method.blocks")
        lengths = [settings.short_length if i < _SHORT_BLOCKS else settings.length for i in range(settings.blocks)]
        self.prefix = nn.ParameterList(torch.rand(2, length, backbone.width) for length in lengths)
        self._copies = DeviceCopies()

    def stages(self, task: Task) -> Sequence[Stage]:
        share = self.settings.prefix_share
        return [
            Stage("prefix", part=(0, share), shares_schedule=True),
            Stage("head", part=(share, 1), shares_schedule=True, lr_scale={"prefix": 0}),
        ]

    def begin_stage(self, task: Task, work: TaskWork) -> None:
        if self.current_stage and self.current_stage.name == "head":
            features = work.collect(lambda batch: {"features": self(batch).features}, augmented=True)["features"]
            count = self.settings.outliers_per_class * len(task.classes)
            self.kept["outliers"] = work.compute_once(lambda: outliers(features, count, self.settings))

    def forward(self, batch: Batch) -> Output:
        rejecting = self.training and "outliers" in self.kept
        by_block = [rows.detach() if rejecting else rows for rows in self.prefix]
        prefixes = {block: Prefix(*rows[:, None]) for block, rows in enumerate(by_block)}
        features = self.backbone(batch.images, lambda block, _: prefixes.get(block))
        if not rejecting:
            return Output(features)
        return Output(features, {"real": _huber_above_zero(self.energy(features) - self.settings.real_energy)})

    def energy(self, features: Tensor) -> Tensor:
        return -(self.heads.newest(features) / self.settings.temperature).logsumexp(1)

    @linear_in_totals
    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        parts = super().loss(totals, count)
        if "real" in totals:
            energies = self.energy(self._copies.of(self.kept, "outliers", self.prefix[0]))
            accepted = _huber_above_zero(self.settings.outlier_energy - energies).mean()
            parts["energy"] = self.settings.regularization * (totals["real"] / count + accepted)
        return parts

    def end_task(self, task: Task, work: TaskWork) -> None:
        self.kept.pop("outliers", None)


def outliers(features: Tensor, count: int, settings: OVORSettings) -> Tensor:
    """The `count` candidates that lie farthest from the features' unit copies."""
    units = F.normalize(features)

    def most_remote(points: Tensor, count: int) -> Tensor:
        rank = min(settings.neighbour, len(units))
        distances = [torch.cdist(part, units).kthvalue(rank).values for part in points.split(_DISTANCES_AT_ONCE)]
        return torch.cat(distances).argsort(descending=True, stable=True)[:count]

    noise = settings.noise * torch.randn(settings.draws, features.shape[1], dtype=features.dtype)
    if not settings.around_boundary:
        copies = min(settings.boundary_points, len(features))
        return noise[most_remote(noise, count).repeat_interleave(copies)[:count]]
    candidates = (features[most_remote(units, settings.boundary_points), None] + noise).flatten(0, 1)
    return candidates[most_remote(candidates, count)]


def _huber_above_zero(excess: Tensor) -> Tensor:
    return F.huber_loss(excess.relu(), torch.zeros_like(excess), reduction="none")
