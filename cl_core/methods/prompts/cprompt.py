"""CPrompt (Gao et al., CVPR 2024): prompts and heads per task, trained to agree with the wrong choice of either."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Output, TaskWork
from cl_core.methods.prompts.settings import CPromptSettings
from cl_core.methods.shared.orthonormal import orthonormal_after
from cl_core.methods.shared.prompt_tuning import chosen_prompts, new_prompt, run_prompted
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows


class CPrompt(Method):
    """Each task has one of `prompts` (2, L, D) and of `keys` (classes, D). `scratch` is its temporary head."""

    Settings = CPromptSettings
    settings: CPromptSettings

    def __init__(self, settings: CPromptSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        if settings.second_block >= backbone.depth:
            raise InputError(
                f"method.second_block is {settings.second_block}, but must be below the backbone's {backbone.depth}."
            )
        self.prompts, self.keys = nn.ParameterList(), nn.ParameterList()

    def add_task(self, task: Task) -> None:
        width = self.backbone.width
        self.requires_grad_(False)
        self.heads.add_initialized(task.classes, _draw_head)
        self.prompts.append(self.prompts[-1].clone() if task.index else new_prompt(2, self.settings.length, width))
        self.keys.append(torch.zeros(len(task.classes), width))
        self.scratch = nn.Linear(width, len(task.classes))
        _draw_head(self.scratch.weight)
        nn.init.zeros_(self.scratch.bias)

    def begin_task(self, task: Task, work: TaskWork) -> None:
        *earlier, newest = self.keys
        newest.copy_(work.compute_once(lambda: orthonormal_after(earlier, newest)))

    def forward(self, batch: Batch) -> Output:
        """In training, the features are those under a random task's prompts, which the newest head learns from."""
        tokens, prompts = self.backbone.embed(batch.images), torch.stack(list(self.prompts))
        query = self.backbone.query(batch, tokens)
        cosines = [F.linear(F.normalize(query), F.normalize(keys)) for keys in self.keys]
        if not self.training:
            return Output(self.features_under(tokens, prompts[torch.stack([c.amax(1) for c in cosines]).argmax(0)]))

        own, targets = self.features_under(tokens, prompts[-1:]), batch.labels - self.heads.classes[-1].start
        old_keys = sum(map(len, self.keys)) - len(self.keys[-1])
        losses = {
            "scratch": F.cross_entropy(self.scratch(own) / self.settings.temperature, targets, reduction="none"),
            "keys": F.cross_entropy(torch.cat(cosines, dim=1), targets + old_keys, reduction="none"),
        }
        if len(prompts) == 1:
            return Output(own, losses=losses)
        drawn = (batch.uniform(1, key="task")[:, 0] * len(prompts)).long()
        mixed = self.features_under(tokens, chosen_prompts(prompts, drawn))
        return Output(mixed, losses=losses | {"smoothing": self._smoothing(own)})

    def features_under(self, tokens: Tensor, prompts: Tensor) -> Tensor:
        """With prompts (n or 1, 2, L, D): the class token before the final norm, unless the backbone pools."""
        outputs = run_prompted(self.backbone, tokens, {0: prompts[:, 0], self.settings.second_block: prompts[:, 1]})
        return self.backbone.pool(outputs) if self.backbone.pooling else outputs[:, 0]

    def remove_classes(self, labels: list[int]) -> None:
        for classes, keys in zip(self.heads.classes, self.keys, strict=True):
            clear_rows(labels, classes, keys)
        clear_rows(labels, self.heads.classes[-1], *self.scratch.parameters())

    def _smoothing(self, features: Tensor) -> Tensor:
        settings = self.settings
        *old, newest = (head(features) / settings.temperature for head in self.heads.layers)
        return torch.stack([smoothing_loss(own, newest, settings.smoothing, settings.margin) for own in old]).mean(0)


def smoothing_loss(old: Tensor, newest: Tensor, temperature: float, margin: float) -> Tensor:
    """Each image's cross-entropy between an old head's softmax, flattened where it rivals the newest, and itself."""
    is_behind = newest.amax(1, keepdim=True) > old.amax(1, keepdim=True) + margin
    target = torch.where(is_behind, old, old / temperature).detach().softmax(1)
    return -(target * old.log_softmax(1)).sum(1)


def _draw_head(weight: Tensor) -> None:
    nn.init.kaiming_uniform_(weight, nonlinearity="linear")
