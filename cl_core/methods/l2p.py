"""L2P, learning to prompt (Wang et al., CVPR 2022): each image takes a few prompts from one shared pool."""

from typing import Self

import torch
import torch.nn.functional as F
from pydantic import model_validator

from cl_core.data.batches import Batch
from cl_core.methods.contract import Output
from cl_core.methods.key_matching import KeyMatching, KeyMatchingSettings
from cl_core.models.backbone import Backbone
from cl_core.settings import Tokens, Units


class L2PSettings(KeyMatchingSettings):
    pool: Units = 10
    """The prompts in the pool."""
    length: Tokens = 10
    """The tokens in a prompt."""
    top_k: Units = 4
    """The prompts that an image takes."""

    @model_validator(mode="after")
    def _enough_prompts(self) -> Self:
        if self.top_k > self.pool:
            raise ValueError(f"method.top_k is {self.top_k}, but method.pool is only {self.pool}")
        return self


class L2P(KeyMatching):
    """`prompts` (pool, L, D) and their `keys` (pool, D) train in every task."""

    Settings = L2PSettings
    settings: L2PSettings

    def __init__(self, settings: L2PSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.prompts = self.draw(settings.pool, settings.length, backbone.width)
        self.keys = self.draw(settings.pool, backbone.width)

    def forward(self, batch: Batch) -> Output:
        backbone, tokens = self.backbone, self.backbone.embed(batch.images)
        match, chosen = self.cosines(batch, tokens, self.keys).topk(self.settings.top_k)
        prompt_positions = slice(tokens.shape[1], None)
        # Unlike indexing's, this lookup's gradient is summed in a fixed order on a CPU, so resuming stays exact.
        prompts = F.embedding(chosen, self.prompts.flatten(1)).flatten(1).unflatten(1, (-1, backbone.width))
        tokens = torch.cat([tokens, prompts], dim=1)
        for block in range(backbone.depth - 1):
            tokens = backbone.run_block(block, tokens)
        outputs = backbone.run_block(backbone.depth - 1, tokens, keep=prompt_positions)
        return Output(backbone.final_norm(outputs).mean(1), {"match": match.sum(1)})
