"""CODA-Prompt (Smith et al., CVPR 2023): each image weighs prompt components, of which every task adds some."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Output, TaskWork, linear_in_totals
from cl_core.methods.prompts.settings import CodaPromptSettings, CodaPromptSSettings
from cl_core.methods.shared.orthonormal import orthonormal_tail
from cl_core.models.backbone import Backbone, Prefix

PARTS = ("prompts", "keys", "weightings")


class Components(nn.Module):
    def __init__(self, blocks: int, count: int, length: int, width: int) -> None:
        super().__init__()
        self.prompts = nn.Parameter(torch.randn(blocks, count, length * width))
        self.keys = nn.Parameter(torch.randn(blocks, count, width))
        self.weightings = nn.Parameter(torch.randn(blocks, count, width))


class CodaPrompt(Method):
    """Each task adds components, and trains only those."""

    Settings = CodaPromptSettings
    settings: CodaPromptSettings

    def __init__(self, settings: CodaPromptSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        backbone.require_prefixes(settings.blocks, "method.blocks")
        planned = settings.planned_tasks or task_count
        if not planned <= settings.components <= backbone.width:
            raise InputError(
                f"method.components is {settings.components}, but each of {planned} tasks needs one, and the "
                f"backbone's features have room for only {backbone.width} orthogonal ones."
            )
        self.per_task = settings.components // planned
        self.by_task = nn.ModuleList()
        self._require_room(task_count)

    def add_task(self, task: Task) -> None:
        self._require_room(task.index + 1)
        super().add_task(task)
        self.by_task.requires_grad_(False)
        self.by_task.append(Components(self.settings.blocks, self.per_task, self.settings.length, self.backbone.width))

    def begin_task(self, task: Task, work: TaskWork) -> None:
        starts = work.compute_once(lambda: {part: orthonormal_tail(self._all(part), self.per_task) for part in PARTS})
        self.by_task[-1].load_state_dict(starts)

    def forward(self, batch: Batch) -> Output:
        backbone, tokens = self.backbone, self.backbone.embed(batch.images)
        query = self.query_features(batch, tokens)
        weightings, keys = self._all("weightings"), F.normalize(self._all("keys"), dim=-1)
        # cos(q ⊙ a, k) for all (blocks, n, components), without forming each q ⊙ a.
        cosines = query @ (weightings * keys).mT / (query**2 @ (weightings**2).mT).clamp(min=1e-24).sqrt()
        prompts = (cosines @ self._all("prompts")).unflatten(-1, (2, -1, backbone.width))
        prefixes = {block: Prefix(*rows.unbind(1)) for block, rows in enumerate(prompts)}
        return Output(backbone.features(tokens, lambda block, _: prefixes.get(block)))

    @linear_in_totals
    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        parts = super().loss(totals, count)
        if self.settings.orthogonality:
            products = torch.cat([rows @ rows.mT for rows in map(self._all, PARTS)])
            excess = products - torch.eye(products.shape[-1], dtype=products.dtype, device=products.device)
            parts["orthogonality"] = self.settings.orthogonality * excess.square().mean((1, 2)).sum()
        return parts

    def _all(self, part: str) -> Tensor:
        """That part of the components of all tasks so far."""
        return torch.cat([components.get_parameter(part) for components in self.by_task], dim=1)

    def _require_room(self, tasks: int) -> None:
        if tasks * self.per_task > self.settings.components:
            raise InputError(
                f"CODA-Prompt is full after task {self.settings.components // self.per_task}: each task takes "
                f"{self.per_task} of its {self.settings.components} components. To learn {tasks} tasks, start a run "
                f"with method.planned_tasks={tasks} or more."
            )


class CodaPromptS(CodaPrompt):
    """CODA-P-S, with about as many parameters as DualPrompt. Its sizes are inferred, as none were released."""

    Settings = CodaPromptSSettings
