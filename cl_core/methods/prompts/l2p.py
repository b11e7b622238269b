"""L2P, learning to prompt (Wang et al., CVPR 2022): each image takes a few prompts from one shared pool."""

import torch
import torch.nn.functional as F

from cl_core.data.batches import Batch
from cl_core.methods.contract import Output
from cl_core.methods.prompts.settings import L2PSettings
from cl_core.methods.shared.key_matching import KeyMatching
from cl_core.models.backbone import Backbone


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
        return Output(backbone.final_norm(outputs).mean(1), losses={"pull": -self.settings.pull * match.sum(1)})
