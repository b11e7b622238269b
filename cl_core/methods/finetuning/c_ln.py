"""C-LN (De Min et al., ICCV Workshops 2023): each task tunes a copy of the LayerNorms, which a key selects."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Output, Stage, linear_in_totals
from cl_core.methods.finetuning.settings import CLNSettings
from cl_core.models.adapters import BlockAdapters, attached
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows


class CLN(Method):
    """Each task has one of `keys` (D) and of `changes` (norms, 2, D): its gains and shifts less the pretrained ones."""

    Settings = CLNSettings
    settings: CLNSettings

    def __init__(self, settings: CLNSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        vit = backbone.vit
        self.final = "fc_norm" if isinstance(vit.norm, nn.Identity) else "norm"
        self.norms = [*(norm for block in vit.blocks for norm in (block.norm1, block.norm2)), getattr(vit, self.final)]
        if other := [norm for norm in self.norms if not isinstance(norm, nn.LayerNorm)]:
            raise InputError(f"{settings.name} tunes LayerNorms, but this backbone has {type(other[0]).__name__}.")
        self.keys, self.changes = nn.ParameterList(), nn.ParameterList()

    def add_task(self, task: Task) -> None:
        width = self.backbone.width
        self.requires_grad_(False)
        super().add_task(task)
        self.keys.append(F.normalize(torch.randn(width), dim=0))
        self.changes.append(self.changes[-1].clone() if task.index else torch.zeros(len(self.norms), 2, width))
        self.scratch = nn.Linear(width, len(task.classes))

    def stages(self, task: Task) -> Sequence[Stage]:
        return [
            Stage("key", lr_scale={"": 0, "keys": 1}),
            Stage("norms", lr_scale={"": 0, "changes": 1, "scratch": 1}),
            Stage("head", lr_scale={"": 0, "heads": self.settings.head_lr_scale}),
        ]

    def forward(self, batch: Batch) -> Output:
        tokens = self.backbone.embed(batch.images)
        if self._trains("norms"):
            return Output(self.features_under(tokens, self.changes[-1][None]))
        query = self.query_features(batch, tokens)
        matches = F.linear(F.normalize(query), F.normalize(torch.stack(list(self.keys))))
        if self._trains("key"):
            return Output(query, {"match": matches[:, -1]})
        return Output(self.features_under(tokens, torch.stack(list(self.changes)).detach()[matches.argmax(1)]))

    def features_under(self, tokens: Tensor, changes: Tensor) -> Tensor:
        """The features with each image's `changes` (n or 1, norms, 2, D) to the norms."""
        *inner, final = (partial(_change, *pair) for pair in zip(self.norms, changes.unbind(1), strict=True))
        pairs = zip(inner[::2], inner[1::2], strict=True)
        adapters = [BlockAdapters(layers={"norm1": first, "norm2": second}) for first, second in pairs]
        with attached(self.backbone.vit, BlockAdapters(layers={self.final: final})):
            return self.backbone.features(tokens, adapters=adapters)

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        if not self._trains("norms"):
            return super().cross_entropy(features, labels)
        logits = self.scratch(features) / self.settings.temperature
        return F.cross_entropy(logits, labels - self.heads.classes[-1].start, reduction="none")

    @linear_in_totals
    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        return {"pull": 1 - totals["match"] / count} if "match" in totals else super().loss(totals, count)

    def remove_classes(self, labels: list[int]) -> None:
        clear_rows(labels, self.heads.classes[-1], *self.scratch.parameters())

    def _trains(self, stage: str) -> bool:
        return self.training and self.current_stage is not None and self.current_stage.name == stage


def _change(norm: nn.LayerNorm, change: Tensor, tokens: Tensor) -> Tensor:
    """What a change (n or 1, 2, D) of its gain and shift adds to the norm's output, for tokens (n, [count,] D)."""
    gain, shift = (change[:, :, None] if tokens.ndim == 3 else change).unbind(1)
    return F.layer_norm(tokens, norm.normalized_shape, eps=norm.eps) * gain + shift
