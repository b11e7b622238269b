"""DualPrompt (Wang et al., ECCV 2022): a general prefix for all tasks, and an expert prefix for each."""

import torch
from torch import nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Output
from cl_core.methods.prompts.settings import DualPromptSettings
from cl_core.methods.shared.key_matching import KeyMatching
from cl_core.models.backbone import Backbone, Prefix


class DualPrompt(KeyMatching):
    """`general` and each task's expert are (blocks, keys or values, L, D). Each expert has one key (D)."""

    Settings = DualPromptSettings
    settings: DualPromptSettings

    def __init__(self, settings: DualPromptSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        blocks = settings.general_blocks + settings.expert_blocks
        backbone.require_prefixes(blocks, "method.general_blocks + method.expert_blocks")
        self.general = self.draw(settings.general_blocks, 2, settings.general_length, backbone.width)
        self.experts, self.keys = nn.ParameterList(), nn.ParameterList()

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.experts.requires_grad_(False)
        self.keys.requires_grad_(False)
        shape = (self.settings.expert_blocks, 2, self.settings.expert_length, self.backbone.width)
        self.experts.append(nn.Parameter(self.experts[-1].clone()) if self.experts else self.draw(*shape))
        self.keys.append(self.draw(self.backbone.width))

    def forward(self, batch: Batch) -> Output:
        tokens = self.backbone.embed(batch.images)
        cosines = self.cosines(batch, tokens, torch.stack(list(self.keys)))
        if self.training:
            match, experts = cosines[:, -1], self.experts[-1][None]
        else:
            match, chosen = cosines.max(1)
            experts = torch.stack(list(self.experts))[chosen]
        by_block = (*self.general[None].unbind(1), *experts.unbind(1))
        prefixes = {block: Prefix(*rows.unbind(1)) for block, rows in enumerate(by_block)}
        features = self.backbone.features(tokens, lambda block, _: prefixes.get(block))
        return Output(features, losses={"pull": -self.settings.pull * match})
