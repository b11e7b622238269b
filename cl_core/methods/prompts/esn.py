"""ESN (Wang et al., AAAI 2023): a classifier per task, each held at one energy so that their confidences compare."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Output, Report, TaskWork
from cl_core.methods.prompts.settings import ESNSettings
from cl_core.methods.shared.prompt_tuning import new_prompt, run_prompted
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows

CANDIDATES = {
    "program": [0.001, 0.01, *(tenths / 10 for tenths in range(1, 11))],
    "paper": [thousandths / 1000 for thousandths in range(1, 1001)],
}


class ClassAttention(nn.Module):
    """A transformer block in which only the task's `token` asks a query and is updated."""

    def __init__(self, token: Tensor, heads: int) -> None:
        super().__init__()
        width, self.heads = len(token), heads
        self.token = nn.Parameter(token.clone())
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        hidden = width // 2
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, outputs: Tensor) -> Tensor:
        """(n, D), from the backbone's outputs (n, count, D)."""
        normed = self.norm(torch.cat([self.token.expand(len(outputs), 1, -1), outputs], dim=1))
        projected = (self.query(normed[:, :1]), self.key(normed), self.value(normed))
        query, key, value = (rows.unflatten(-1, (self.heads, -1)).transpose(1, 2) for rows in projected)
        token = self.token + self.out(F.scaled_dot_product_attention(query, key, value).flatten(1))
        return token + self.mlp(token)


class ESN(Method):
    """In evaluation, the outputs of all tasks' `blocks` stand side by side. Each task chooses one of `CANDIDATES`."""

    Settings = ESNSettings
    settings: ESNSettings
    features_grow = True
    choices: Tensor

    def __init__(self, settings: ESNSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.prompt = nn.Parameter(new_prompt(1, settings.length, backbone.width))
        self.blocks = nn.ModuleList()
        self.register_buffer("choices", torch.zeros(0, dtype=torch.long))

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        vit = self.backbone.vit
        token = torch.zeros(self.backbone.width) if vit.cls_token is None else vit.cls_token.flatten()
        self.blocks.requires_grad_(False).append(ClassAttention(token, vit.blocks[0].attn.num_heads))
        self.choices = F.pad(self.choices, (0, 1))

    def forward(self, batch: Batch) -> Output:
        outputs = run_prompted(self.backbone, self.backbone.embed(batch.images), {0: self.prompt}, all_outputs=True)
        if not self.training:
            return Output(torch.cat([block(outputs) for block in self.blocks], dim=1))
        features = self.blocks[-1](outputs)
        energy = free_energy(self.heads.newest(features) / self.settings.temperature, self.settings.follow)
        return Output(features, losses={"anchor": self.settings.anchoring * (energy - self.settings.anchor).square()})

    def end_task(self, task: Task, work: TaskWork) -> None:
        def measure(batch: Batch) -> dict[str, Tensor]:
            winners = most_confident(self.by_head(self(batch).features), CANDIDATES[self.settings.follow])
            return {"wins": (winners == task.index).sum(1)}

        if task.index:
            self.choices[-1] = int(work.sum_over_task(measure)["wins"].argmax())

    def remove_classes(self, labels: list[int]) -> None:
        """Their logits become too low to win a head any vote."""
        for classes, head in zip(self.heads.classes, self.heads.layers, strict=True):
            clear_rows(labels, classes, head.get_parameter("bias"), value=-1e4)

    def scores(self, features: Tensor) -> Tensor:
        """The logits of the head with the most votes, the earliest on ties."""
        by_head = self.by_head(features)
        votes = F.one_hot(most_confident(by_head, self.temperatures()), len(by_head)).sum(0)
        return self.heads.of_chosen(by_head, votes.argmax(1))

    def by_head(self, features: Tensor) -> list[Tensor]:
        pairs = zip(self.heads.layers, features.split(self.backbone.width, dim=1), strict=True)
        return [head(own) / self.settings.temperature for head, own in pairs]

    def temperatures(self) -> list[float]:
        """Ω. The first task's choice is always the smallest candidate, which the paper has only until a second."""
        choices, follow = self.choices.tolist(), self.settings.follow
        voters = sorted(set(choices)) if follow == "program" else choices[1:] or choices
        return [CANDIDATES[follow][choice] for choice in voters]

    def report(self) -> Report:
        return Report({"chosen_temperature": CANDIDATES[self.settings.follow][int(self.choices[-1])]})


def free_energy(logits: Tensor, follow: str) -> Tensor:
    """The paper's is near minus the largest logit, and the official code's near the smallest."""
    return -(logits if follow == "paper" else -logits).logsumexp(1)


def most_confident(by_head: Sequence[Tensor], temperatures: Sequence[float]) -> Tensor:
    """(temperatures, n): the head whose logits z have the highest T·log Σ exp(z/T)."""
    scale = by_head[0].new_tensor(temperatures)[:, None, None]
    return torch.stack([(logits / scale).logsumexp(2) for logits in by_head]).argmax(0)
