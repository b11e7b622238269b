"""L2P, learning to prompt (Wang et al., CVPR 2022): each image takes a few prompts from one shared pool."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.methods.contract import Output
from cl_core.methods.prompts.settings import L2PSettings
from cl_core.methods.shared.key_matching import KeyMatching
from cl_core.models.backbone import Backbone


class L2P(KeyMatching):
    """`prompts` (pool, L, D) and their `keys` (pool, D) train in every task."""

    Settings = L2PSettings
    settings: L2PSettings
    _elected: Tensor
    """(top_k,): the prompts that won this step's vote."""
    _queries: dict[int, Tensor]
    """The voters' unit queries by their images' seeds, which spares `forward` a second prompt-free pass."""

    def __init__(self, settings: L2PSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.prompts = self.draw(settings.pool, settings.length, backbone.width)
        self.keys = self.draw(settings.pool, backbone.width)

    def vote_on_batch(self, parts: Sequence[Batch], total: Callable[[Tensor], Tensor]) -> None:
        """Elect the prompts that most images of the whole batch pick. Ties go to the lowest index."""
        if not self.settings.batch_vote:
            return
        queries = F.normalize(torch.cat([self.query_features(p, self.backbone.embed(p.images)) for p in parts]))
        cosines = queries @ F.normalize(self.keys).T
        picks = torch.zeros_like(cosines).scatter(1, cosines.topk(self.settings.top_k).indices, 1)
        self._elected = total(picks.sum(0)).argsort(descending=True, stable=True)[: self.settings.top_k]
        self._queries = dict(zip((seed for part in parts for seed in part.seeds), queries, strict=True))

    def forward(self, batch: Batch) -> Output:
        backbone, tokens = self.backbone, self.backbone.embed(batch.images)
        match, chosen = self._choose(batch, tokens)
        prompt_positions = slice(tokens.shape[1], None)
        # Unlike indexing's, this lookup's gradient is summed in a fixed order on a CPU, so resuming stays exact.
        prompts = F.embedding(chosen, self.prompts.flatten(1)).flatten(1).unflatten(1, (-1, backbone.width))
        tokens = torch.cat([tokens, prompts], dim=1)
        for block in range(backbone.depth - 1):
            tokens = backbone.run_block(block, tokens)
        outputs = backbone.run_block(backbone.depth - 1, tokens, keep=prompt_positions)
        return Output(backbone.final_norm(outputs).mean(1), losses={"pull": -self.settings.pull * match.sum(1)})

    def _choose(self, batch: Batch, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines with each image's prompts' keys, and those prompts: both (n, top_k)."""
        if not (self.training and self.settings.batch_vote):
            return self.cosines(batch, tokens, self.keys).topk(self.settings.top_k)
        queries = torch.stack([self._queries[seed] for seed in batch.seeds])
        return queries @ F.normalize(F.embedding(self._elected, self.keys)).T, self._elected.expand(len(batch), -1)
