"""LGCL (Khan et al., ICCV 2023) on DualPrompt: keys and features are drawn towards the words for their classes."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Output, TaskWork
from cl_core.methods.prompts.dualprompt import DualPrompt
from cl_core.methods.prompts.settings import LGCLSettings
from cl_core.models.backbone import Backbone
from cl_core.models.clip import EXAMPLE, ClipBackbone, TextSide
from cl_core.models.heads import clear_rows
from cl_core.models.loading import load_backbone
from cl_core.models.settings import BackboneSettings
from cl_core.seeding import seeded


class LGCL(DualPrompt):
    """The sentences' unit features are `task_texts` (tasks, D) and `class_texts` (classes seen, D)."""

    Settings = LGCLSettings
    settings: LGCLSettings
    task_texts: Tensor
    class_texts: Tensor

    def __init__(self, settings: LGCLSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.register_buffer("task_texts", torch.zeros(0, backbone.width))
        self.register_buffer("class_texts", torch.zeros(0, backbone.width))

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        nn.init.trunc_normal_(self.heads.layers[-1].get_parameter("weight"), std=0.02)
        self.task_texts = F.pad(self.task_texts, (0, 0, 0, 1))
        self.class_texts = F.pad(self.class_texts, (0, 0, 0, task.classes.stop - len(self.class_texts)))

    def begin_task(self, task: Task, work: TaskWork) -> None:
        texts = work.compute_once(lambda: self._encode([" or ".join(work.class_texts), *work.class_texts]))
        self.task_texts[-1].copy_(texts[0])
        self.class_texts[task.classes.start :].copy_(texts[1:])

    def forward(self, batch: Batch) -> Output:
        output = super().forward(batch)
        if not self.training:
            return output

        def drawn(texts: Tensor, key: str) -> Tensor:
            return texts[(batch.uniform(1, key=key)[:, 0] * len(texts)).long()]

        earlier = drawn(self.task_texts[:-1], "task") if len(self.keys) > 1 else 0
        key = F.normalize(self.keys[-1], dim=0).expand(len(batch), -1)
        losses = {"task_guidance": self.settings.task_guidance * (1 - (key * (self.task_texts[-1] - earlier)).sum(1))}
        if old_classes := self.heads.classes[-1].start:
            wanted = self.class_texts[batch.labels] - drawn(self.class_texts[:old_classes], "class")
            turned = 1 - (F.normalize(output.features) * wanted).sum(1)
            losses["class_guidance"] = self.settings.class_guidance * turned
        return Output(output.features, losses=output.losses | losses)

    def remove_classes(self, labels: list[int]) -> None:
        clear_rows(labels, range(len(self.class_texts)), self.class_texts)

    def _encode(self, names: list[str]) -> Tensor:
        """A sentence is cut to the tokens that CLIP reads. Another width than D goes through a fixed random map."""
        texts = self._text_side.encode(names, ["A photo of {}."], torch.device("cpu"))
        if texts.shape[1] == self.backbone.width:
            return texts
        with seeded("text width"):
            return F.normalize(texts @ nn.init.orthogonal_(texts.new_empty(texts.shape[1], self.backbone.width)))

    @cached_property
    def _text_side(self) -> TextSide:
        name = self.settings.text_model
        try:
            model = load_backbone(BackboneSettings(name=name, weights=self.settings.text_weights, image_size=32))
        except InputError as error:
            cause = str(error).replace("backbone.name", "method.text_model")
            cause = cause.replace("backbone.weights", "method.text_weights")
            raise InputError(f"{self.settings.name} cannot load method.text_model. {cause}") from None
        if not isinstance(model, ClipBackbone):
            raise InputError(f"method.text_model is {name!r}, which has no text tower. Use one such as {EXAMPLE}.")
        return model.text_side
