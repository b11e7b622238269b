"""S-liPrompts (Wang et al., NeurIPS 2022): S-iPrompts in CLIP, with a text prompt per task in place of its head."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import TaskWork
from cl_core.methods.prompts.s_iprompts import SIPrompts
from cl_core.methods.prompts.settings import SLIPromptsSettings
from cl_core.models.backbone import Backbone
from cl_core.models.clip import EXAMPLE, ClipBackbone, TextSide
from cl_core.models.heads import clear_rows

_OTHER_TOKENS = 3
"""A sentence has a start, an end, and at least one token of the name."""


class PromptedNames(nn.Module):
    """A head that scores by CLIP's cosine with "`prompt` name." After its task, `texts` replace the `words`."""

    words: Tensor
    texts: Tensor

    def __init__(self, side: TextSide, length: int, classes: int) -> None:
        super().__init__()
        self.side, self.scale = side, float(side.log_scale.exp())
        self.prompt = nn.Parameter(0.02 * torch.randn(length, side.tower.token_embedding.embedding_dim))
        self.register_buffer("words", torch.zeros(classes, side.tower.context_length, dtype=torch.long))
        self.register_buffer("texts", torch.zeros(classes, side.projection.shape[1]))

    def read(self, names: list[str]) -> None:
        import open_clip

        sentences = [f"{'X ' * len(self.prompt)}{name}." for name in names]
        self.words.copy_(open_clip.tokenize(sentences, self.words.shape[1]))
        vars(self).pop("_longest", None)

    @cached_property
    def _longest(self) -> int:
        """The tokens in the longest sentence. Its end has the highest number. A cost estimate reads no names."""
        return max(int(self.words.argmax(1).max()) + 1, len(self.prompt) + _OTHER_TOKENS)

    def encode(self) -> Tensor:
        """Unit features (classes, joint width), with the prompt in place of the sentences' Xs."""

        def with_prompt(_layer: Any, _words: Any, tokens: Tensor) -> Tensor:
            prompts = self.prompt.expand(len(tokens), -1, -1)
            return torch.cat([tokens[:, :1], prompts, tokens[:, 1 + len(self.prompt) :]], dim=1)

        def without_padding(_layers: Any, inputs: tuple[Tensor], named: dict[str, Tensor]) -> Any:
            """No token sees later ones, and the padding is most of the tower's work."""
            used = slice(self._longest)
            return (inputs[0][:, used],), {"attn_mask": named["attn_mask"][used, used]}

        tower = self.side.tower.to(self.prompt)
        with (
            tower.token_embedding.register_forward_hook(with_prompt),
            tower.transformer.register_forward_pre_hook(without_padding, with_kwargs=True),
        ):
            return tower.encode_text(self.words, normalize=True)

    def forward(self, joint: Tensor) -> Tensor:
        texts = self.encode() if self.training or not self.texts.any() else self.texts
        return self.scale * F.linear(joint, texts)


class SLIPrompts(SIPrompts):
    """Its features are the image tower's, projected into CLIP's joint space."""

    Settings = SLIPromptsSettings
    settings: SLIPromptsSettings
    projection: Tensor

    def __init__(self, settings: SLIPromptsSettings, backbone: Backbone, task_count: int) -> None:
        if not isinstance(backbone, ClipBackbone):
            raise InputError(f"{settings.name} needs a text tower. Set backbone.name to a CLIP such as {EXAMPLE}.")
        super().__init__(settings, backbone, task_count)
        self.side = backbone.text_side
        if settings.text_length > (room := self.side.tower.context_length - _OTHER_TOKENS):
            raise InputError(f"method.text_length is {settings.text_length}, but this CLIP has room for only {room}.")
        self.register_buffer("projection", self.side.projection.clone(), persistent=False)
        self.centres = torch.zeros(0, settings.centres, self.projection.shape[1])

    def add_head(self, task: Task) -> None:
        self.heads.add(task.classes)
        self.heads.layers[-1] = PromptedNames(self.side, self.settings.text_length, len(task.classes))

    def begin_task(self, task: Task, work: TaskWork) -> None:
        super().begin_task(task, work)
        self._newest.read(work.class_texts)

    def features_under(self, tokens: Tensor, prompts: Tensor) -> Tensor:
        return self.unit_queries(super().features_under(tokens, prompts))

    def unit_queries(self, plain: Tensor) -> Tensor:
        return F.normalize(plain @ self.projection)

    def end_task(self, task: Task, work: TaskWork) -> None:
        self._newest.texts.copy_(work.compute_once(lambda: self._newest.encode().cpu()))
        self._newest.words.zero_()

    def remove_classes(self, labels: list[int]) -> None:
        for classes, head in zip(self.heads.classes, self.heads.layers, strict=True):
            clear_rows(labels, classes, self.class_rows(head))
        super().remove_classes(labels)

    def class_rows(self, head: nn.Module) -> Tensor:
        return head.get_buffer("texts")

    @property
    def _newest(self) -> Any:
        return self.heads.layers[-1]
