"""CPG's prompt generators in CLIP's image tower, classifying by the names of the classes."""

from itertools import repeat

import torch
from torch import Tensor

from cl_core.classifiers.replay import Gaussians, draw, fit_gaussians, moments
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.clip.settings import ClipCPGSettings, ClipVPTSettings
from cl_core.methods.clip.text_head import TextHead, refined_projection
from cl_core.methods.contract import TaskWork
from cl_core.methods.cpg.method import CPG
from cl_core.methods.shared.alignment import gaussians_without
from cl_core.models.backbone import Backbone
from cl_core.models.clip import EXAMPLE, ClipBackbone
from cl_core.models.heads import clear_rows
from cl_core.seeding import seeded


class ClipCPG(CPG):
    """With refinement, `kept` also holds `gaussians.<task>.*`."""

    Settings = ClipCPGSettings
    settings: ClipCPGSettings
    heads: TextHead

    def __init__(self, settings: ClipCPGSettings, backbone: Backbone, task_count: int) -> None:
        if not isinstance(backbone, ClipBackbone):
            raise InputError(
                f"{settings.name} needs CLIP's text tower. Set backbone.name to a model such as {EXAMPLE}."
            )
        super().__init__(settings, backbone, task_count)
        self.text_side = backbone.text_side
        self.heads = TextHead(self.text_side.projection, self.text_side.log_scale, settings.projection_bias)
        self._refinement_seed = int(torch.randint(2**62, ()))

    def begin_task(self, task: Task, work: TaskWork) -> None:
        super().begin_task(task, work)
        texts = self.heads.texts[task.classes.start :]
        if not texts.any():  # else an earlier domain brought the same classes
            names, templates = work.class_texts, self.settings.templates
            texts.copy_(work.compute_once(lambda: self.text_side.encode(names, templates, texts.device)))

    def end_task(self, task: Task, work: TaskWork) -> None:
        super().end_task(task, work)
        if self.settings.refine:
            totals = work.sum_over_task(lambda batch: moments(self(batch).features, batch.labels, task.classes))
            newest = work.compute_once(lambda: fit_gaussians(totals, task.classes, self.experts.dtype))
            self.kept |= {f"gaussians.{task.index}.{part}": v for part, v in newest._asdict().items()}
            for name, value in work.compute_once(lambda: self._refined(task)).items():
                self.heads.get_parameter(name).copy_(value)

    def remove_classes(self, labels: list[int]) -> None:
        self.kept |= gaussians_without(self.kept, labels)
        clear_rows(labels, range(len(self.heads.texts)), self.heads.texts)

    def _refined(self, newest: Task) -> dict[str, Tensor]:
        settings = self.settings
        tasks = [
            Gaussians(*(self.kept[f"gaussians.{index}.{part}"] for part in Gaussians._fields))
            for index in range(newest.index + 1)
        ]
        with seeded(self._refinement_seed, newest.index):
            draws = (draw(tasks, settings.refine_samples) for _ in range(settings.refine_epochs))
            epochs = draws if settings.refine_redraw else repeat(next(draws), settings.refine_epochs)
            return refined_projection(self.heads, epochs, settings.temperature, settings.refine_nesterov)


class ClipVPT(ClipCPG):
    """CLIP-CPG's baseline."""

    Settings = ClipVPTSettings
