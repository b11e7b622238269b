"""LAE (Gao et al., ICCV 2023): one set of adapters learns, a slow copy accumulates it, and the two predict together."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.adapters.settings import LAESettings
from cl_core.methods.contract import Method, Output, Stage
from cl_core.models.adapters import BlockAdapters, Bottleneck
from cl_core.models.backbone import Backbone


class ScaledAdapter(Bottleneck):
    """s·Up(GELU(Down(x))), where s is learned."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__(width, hidden, dropout=0, scale=1)
        self[1] = nn.GELU()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.gain * super().forward(tokens)


class LAE(Method):
    """In evaluation, the features under the `live` and the `slow` adapters stand side by side."""

    Settings = LAESettings
    settings: LAESettings

    def __init__(self, settings: LAESettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        if settings.blocks > backbone.depth:
            raise InputError(f"method.blocks is {settings.blocks}, but the backbone has only {backbone.depth} blocks.")
        self.live = nn.ModuleList(ScaledAdapter(backbone.width, settings.hidden) for _ in range(settings.blocks))
        self.slow = nn.ModuleList()

    def add_task(self, task: Task) -> None:
        self.heads.add_initialized(task.classes, lambda weight: nn.init.normal_(weight, std=0.001))
        if task.index == 1:
            self.slow = copy.deepcopy(self.live).requires_grad_(False)

    def stages(self, task: Task) -> Sequence[Stage]:
        if not task.index:
            return [Stage()]
        share = self.settings.frozen_share
        head = Stage("head", part=(0, share), lr_scale={"live": 0})
        return [head, Stage("all", part=(share, 1), keeps_optimizer=self.settings.keep_moments)]

    def forward(self, batch: Batch) -> Output:
        tokens = self.backbone.embed(batch.images)

        def under(adapters: nn.ModuleList) -> Tensor:
            return self.backbone.features(tokens, adapters=[BlockAdapters(layers={"attn": own}) for own in adapters])

        live = under(self.live)
        return Output(live if self.training else torch.cat([live, under(self.slow) if self.slow else live], dim=1))

    @contextmanager
    def constrain_step(self) -> Iterator[None]:
        yield
        if self.slow:
            get_ema_multi_avg_fn(self.settings.decay)(list(self.slow.parameters()), list(self.live.parameters()), None)

    def scores(self, features: Tensor) -> Tensor:
        """The logarithm of the larger of a class's two probabilities."""
        live, slow = (Method.scores(self, half).log_softmax(1) for half in features.chunk(2, dim=1))
        return torch.maximum(live, slow)
