"""What L2P and DualPrompt share: an image picks prompts by the cosine of its prompt-free feature with their keys."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method
from cl_core.methods.shared.settings import KeyMatchingSettings


class KeyMatching(Method):
    """Each image picks for itself. The official implementations let a test batch vote, which gives its task away."""

    settings: KeyMatchingSettings

    def draw(self, *shape: int) -> nn.Parameter:
        low, high = (0, 0.01) if self.settings.start == "small" else (-1, 1)
        return nn.Parameter(torch.empty(shape).uniform_(low, high))

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        for parameter in self.heads.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def cosines(self, batch: Batch, tokens: Tensor, keys: Tensor) -> Tensor:
        """(n, keys), from the embedded images."""
        query = self.query_features(batch, tokens)
        return F.normalize(query, dim=-1) @ F.normalize(keys, dim=-1).T
