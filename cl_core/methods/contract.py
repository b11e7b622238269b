"""What a method provides. In return it gets sharding, resuming, searching and tracking."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.models.backbone import Backbone
from cl_core.models.heads import TaskHeads
from cl_core.settings import Settings

Result = TypeVar("Result")
_KEPT = "kept."


class MethodSettings(Settings):
    name: str
    """A built-in method, or yours as `package.module:Class`."""
    temperature: PositiveFloat = 1.0
    """Logits are divided by this."""


@dataclass(frozen=True)
class Output:
    features: Tensor
    """(n, width)"""
    terms: dict[str, Tensor] = field(default_factory=dict)
    """Per-image terms (n, ...). `loss` gets their sums over the whole batch, across all workers."""


@dataclass(frozen=True)
class Report:
    """What is recorded about a method after a task."""

    metrics: dict[str, float] = field(default_factory=dict)
    documents: dict[str, Any] = field(default_factory=dict)
    """Each is stored as `<name>.json`."""
    statistics: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """Each is stored as `<name>.safetensors`, for as many tasks as `keep_covariances` says."""
    warnings: list[str] = field(default_factory=list)
    """About the tasks to come."""


class TaskWork(Protocol):
    """How a method computes at the start or end of a task without knowing about workers."""

    @property
    def class_texts(self) -> list[str]:
        """The task's classes in words, in the order of their labels."""

    def sum_over_task(self, measure: Callable[[Batch], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Sum `measure` over the task's unaugmented training images, in evaluation mode: float64, on the CPU."""

    def sum_with_features(self, measure: Callable[[Batch], tuple[Tensor, dict[str, Tensor]]]) -> dict[str, Tensor]:
        """The same, for a `measure` that first returns `forward`'s features, which spares the classifier its own pass.

        Use it in `end_task`, and only when nothing after it changes the features.
        """

    def compute_once(self, compute: Callable[[], Result]) -> Result:
        """Run `compute` on one worker and give its result to all, so that their rounding cannot differ."""


class Method(nn.Module):
    """For each task the loop calls `add_task`, `begin_task`, then the step hooks for each batch, then `end_task`.

    Parameters with `requires_grad` train. `__init__` and `add_task` run with PyTorch's CPU generator seeded, and
    what they create is then moved to the run's device and precision.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings

    def __init__(self, settings: Any, backbone: Backbone, task_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = backbone
        self.task_count = task_count
        self.heads = TaskHeads(backbone.width)
        self.kept: dict[str, Tensor] = {}
        """Tensors that do not train, such as statistics. They are saved as they are and come back on the CPU."""

    def add_task(self, task: Task) -> None:
        """Create the task's parameters. Resuming replays this for every task so far, so it reads no data."""
        self.heads.add(task.classes)

    def begin_task(self, task: Task, work: TaskWork) -> None:
        """Prepare for training. Resuming within the task does not repeat this, so results go into the state."""

    def forward(self, batch: Batch) -> Output:
        """Features for training and prediction alike. It must not read `batch.labels` in evaluation mode."""
        return Output(self.backbone(batch.images))

    def query(self, batch: Batch, tokens: Tensor) -> Tensor:
        """The class token of a pass without prompts. The backbone must be frozen: a test image's is computed once."""
        return batch.remembered("query", lambda: self.backbone.class_token(tokens))

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        """Per image, among the current task's classes only."""
        logits = self.heads.newest(features) / self.settings.temperature
        return F.cross_entropy(logits, labels - self.heads.classes[-1].start, reduction="none")

    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """The parts of the loss, from the sums of `cross_entropy` and the terms over the batch's `count` images."""
        return {"cross_entropy": totals["cross_entropy"] / count}

    def constrain_step(self) -> AbstractContextManager[None]:
        """Surrounds the optimiser's step, with gradients turned off."""
        return nullcontext()

    def end_task(self, task: Task, work: TaskWork) -> None:
        """Consolidate. This is the last time that the task's training images can be read."""

    def scores(self, features: Tensor) -> Tensor:
        """Logits (n, all classes seen)."""
        return self.heads(features) / self.settings.temperature

    def report(self) -> Report:
        """Describe the state after `end_task`, without changing it."""
        return Report()

    def prompting(self, batch: Batch) -> dict[str, Tensor]:
        """For reports, where the method has them: `prompts` and the `coefficients` that mix them, (n, blocks, ...)."""
        return {}

    def weights(self) -> dict[str, Tensor]:
        """What has trained: everything but the frozen part of the backbone."""
        trained = {f"backbone.{name}" for name, value in self.backbone.named_parameters() if value.requires_grad}
        return {
            name: value
            for name, value in super().state_dict().items()
            if name in trained or not name.startswith("backbone.")
        }

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        return self.weights() | {_KEPT + name: value for name, value in self.kept.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:  # type: ignore[override]
        weights = {name: value for name, value in state.items() if not name.startswith(_KEPT)}
        if differing := weights.keys() ^ self.weights().keys():
            raise ValueError(f"The saved weights and the method differ in {', '.join(sorted(differing))}.")
        super().load_state_dict(weights, strict=False)
        self.kept = {name.removeprefix(_KEPT): value for name, value in state.items() if name.startswith(_KEPT)}
