"""A task's steps: which stage and epoch each belongs to, and its learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cl_core.data.scenario import Task
from cl_core.methods.contract import Stage
from cl_core.training.settings import TrainSettings


@dataclass(frozen=True)
class Span:
    """A stage's place within its task. All ranges count from the task's start."""

    stage: Stage
    epochs: range
    steps: range
    scheduled: range
    """The epochs over which its learning-rate schedule runs."""


class Schedule:
    """Every stage runs through the learning-rate schedule on its own, warm-up included, unless it shares one."""

    def __init__(self, settings: TrainSettings, stages: Sequence[Stage], images: int) -> None:
        self.settings = settings
        self.steps_per_epoch = settings.steps_per_epoch(images)
        self.spans: list[Span] = []
        first = 0
        for stage in stages:
            epochs = settings.epochs if stage.epochs is None else stage.epochs
            start, stop = (math.floor(round(share * epochs, 9)) for share in stage.part)
            whole, epochs = range(first - start, first - start + epochs), stop - start
            end = first + max(epochs, min(4 * epochs, math.ceil(stage.min_steps / max(1, self.steps_per_epoch))))
            if end > first:
                steps = range(first * self.steps_per_epoch, end * self.steps_per_epoch)
                own = range(first, end)
                self.spans.append(Span(stage, own, steps, whole if stage.shares_schedule else own))
            first = end
        self.steps = first * self.steps_per_epoch

    @classmethod
    def of(cls, task: Task, settings: TrainSettings, stages: Sequence[Stage], images: int) -> Self:
        """With the task's own epochs. A stream has one, whatever a stage asks for."""
        if task.online:
            stages = [replace(stage, epochs=1, min_steps=0, part=(0, 1)) for stage in stages]
        elif settings.first_epochs and not task.index:
            settings = settings.model_copy(update={"epochs": settings.first_epochs})
        return cls(settings, stages, images)

    def span_at(self, step: int) -> Span:
        return next(span for span in self.spans if step in span.steps)

    def learning_rate(self, step: int) -> float:
        span, settings = self.span_at(step), self.settings
        taken = step - span.scheduled.start * self.steps_per_epoch
        epoch = taken / self.steps_per_epoch if settings.lr_interval == "step" else taken // self.steps_per_epoch
        warmup_steps = settings.warmup_epochs * self.steps_per_epoch
        return settings.rate(epoch, len(span.scheduled)) * min(1, (taken + 1) / max(1, warmup_steps))
