"""What a method provides. In return it gets sharding, resuming, searching, tracking and export."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.base import MethodBase
from cl_core.methods.settings import MethodSettings
from cl_core.models.backbone import Backbone
from cl_core.models.heads import TaskHeads

Result = TypeVar("Result")
State = TypeVar("State", bound=NamedTuple)
Loss = TypeVar("Loss", bound=Callable[..., dict[str, Tensor]])
Measure = Callable[[Batch], dict[str, Tensor]]


@dataclass(frozen=True)
class Stage:
    """A phase of a task's training, with a new optimiser and a learning-rate schedule of its own."""

    name: str = "train"
    epochs: int | None = None
    """None is `train.epochs`."""
    lr_scale: Mapping[str, float] = field(default_factory=dict)
    """Factors on the learning rate, by the start of a parameter's name. The longest match wins, and 0 freezes."""
    min_steps: int = 0
    """A small task gets more epochs until it has so many steps, but at most four times as many."""
    part: tuple[float, float] = (0, 1)
    """It gets only the epochs between these shares of them, each rounded down, so stages can divide `train.epochs`."""
    shares_schedule: bool = False
    """Whether its learning rate follows that part of one schedule over all the epochs, rather than its own."""
    keeps_optimizer: bool = False
    """Whether parameters that trained in the task's previous stage keep their optimiser state, such as moments."""


@dataclass(frozen=True)
class Output:
    features: Tensor
    """(n, width)"""
    terms: dict[str, Tensor] = field(default_factory=dict)
    """Per-image terms (n, ...). `loss` gets their sums over the whole batch, across all workers."""
    losses: dict[str, Tensor] = field(default_factory=dict)
    """Per-image losses (n,), with their weights. Each one's mean is added to the loss, and tracked under its name."""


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
    """How a method reads the current task's training images outside a step, without knowing about workers."""

    @property
    def class_texts(self) -> list[str]:
        """The task's classes in words, in the order of their labels."""

    def sum_over_task(self, measure: Measure, *, augmented: bool = False) -> dict[str, Tensor]:
        """Sum `measure` over the images, in evaluation mode: float64, on the CPU."""

    def sum_with_features(self, measure: Callable[[Batch], tuple[Tensor, dict[str, Tensor]]]) -> dict[str, Tensor]:
        """The same, for a `measure` that first returns `forward`'s features.

        In `end_task` it spares the classifier a pass of its own, unless the features turn out to change afterwards.
        """

    def collect(
        self, measure: Measure, rows: Sequence[int] | None = None, *, augmented: bool = False
    ) -> dict[str, Tensor]:
        """Per-image values (images, ...) in the order of `task.rows["train"]`, or of some `rows` of it, on the CPU."""

    def compute_once(self, compute: Callable[[], Result]) -> Result:
        """Run `compute` on one worker and give its result to all, so that their rounding cannot differ."""


class Kept(Generic[State]):
    """Declares an attribute that holds a named tuple of tensors, or None, and is saved among the method's `kept`."""

    def __init__(self, name: str, kind: Callable[..., State]) -> None:
        self._prefix, self._kind = f"{name}.", kind

    def __get__(self, method: "Method", _: object = None) -> State | None:
        own = (key for key in method.kept if key.startswith(self._prefix))
        tensors = {key.removeprefix(self._prefix): method.kept[key] for key in own}
        return self._kind(**tensors) if tensors else None

    def __set__(self, method: "Method", state: State | None) -> None:
        method.kept = {key: value for key, value in method.kept.items() if not key.startswith(self._prefix)}
        tensors = {} if state is None else state._asdict()
        method.kept |= {self._prefix + name: value for name, value in tensors.items() if value is not None}


def linear_in_totals(loss: Loss) -> Loss:
    """Marks a `loss` that is linear in `totals` and changes nothing. Its micro-batches are then not run twice."""
    vars(loss)["is_linear"] = True
    return loss


class Reporting:
    """Optional: what the run's folder and MLflow record. Every method inherits this default."""

    def report(self) -> Report:
        """Describe the state after `end_task`, without changing it."""
        return Report()


class RemovingClasses:
    """Optional: for `perennial remove-classes`. Every method inherits this default, and has its `heads` cleared."""

    def remove_classes(self, labels: list[int]) -> None:
        """Clear what is kept for these classes. They keep their labels, and the model no longer predicts them."""


@runtime_checkable
class Prompting(Protocol):
    """Optional: for a report's figures on prompts."""

    def prompting(self, batch: Batch) -> dict[str, Tensor]:
        """The `prompts` and, where they are mixtures, their `coefficients`: (n, blocks, ...)."""


@runtime_checkable
class FixedFeatures(Protocol):
    """Optional: spares tests their passes once a method has stopped changing its features."""

    def has_fixed_features(self) -> bool:
        """Whether `forward` gives each test image the same features for as long as this holds."""


class Replay(NamedTuple):
    rows: Sequence[int]
    """Training images of earlier tasks, as in `Task.rows`."""
    in_epochs: bool = False
    """Whether they are shuffled in among the task's images. Else as many of them, drawn at random, join each batch."""


@runtime_checkable
class Replaying(Protocol):
    """Optional: for a method that keeps images. What it has `kept` as `memory.*` stays out of an exported model."""

    def replay(self) -> Replay:
        """What the steps read besides the task's own images, augmented like those. Only `end_task` may change it."""


class Method(MethodBase, Reporting, RemovingClasses):
    """For each task the loop calls `add_task` and `begin_task`, trains each of its `stages`, and calls `end_task`.

    These are all its hooks, and each has a default. Parameters with `requires_grad` train. Every hook is seeded. What
    `__init__` and `add_task` create is then moved to the run's device and precision.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    keeps_previous: ClassVar[bool] = False
    """Whether it needs `previous`."""
    features_grow: ClassVar[bool] = False
    """Whether each task makes the features wider, which rules out the closed-form classifiers."""
    takes_any_labels: ClassVar[bool] = False
    """Whether a task may mix known and new classes, or have a single one. Else classes may not recur in a run, and
    `learn` gives such an update to the closed-form classifier alone."""
    previous: Self | None
    """From `begin_task` to `end_task`, the method with its weights from before this task: frozen, in evaluation mode
    and no submodule. It is None in the first task."""

    def __init__(self, settings: Any, backbone: Backbone, task_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = backbone
        self.task_count = task_count
        self.heads = TaskHeads(backbone.width)
        self.kept: dict[str, Tensor] = {}
        """Tensors that do not train, such as statistics. They are saved as they are and come back on the CPU."""
        self.current_stage: Stage | None = None
        """The stage that is training, from its `begin_stage` to its last step."""
        if self.keeps_previous:
            self.previous = None

    def add_task(self, task: Task) -> None:
        """Create the task's parameters. Resuming replays this for every task so far, so it reads no data."""
        self.heads.add(task.classes)

    def begin_task(self, task: Task, work: TaskWork) -> None:
        """Prepare for training. Resuming within the task does not repeat this, so results go into the state."""

    def stages(self, task: Task) -> Sequence[Stage]:
        """The task's stages in order, from the task and the settings alone. An empty list skips training."""
        return [Stage()]

    def begin_stage(self, task: Task, work: TaskWork) -> None:
        """Prepare for `current_stage`. Resuming within the stage does not repeat this."""

    def forward(self, batch: Batch) -> Output:
        """Features for training and prediction alike. It must not read `batch.labels` in evaluation mode."""
        return Output(self.backbone(batch.images))

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        """The loss of each image, among the current task's classes only."""
        logits = self.heads.newest(features) / self.settings.temperature
        return F.cross_entropy(logits, labels - self.heads.classes[-1].start, reduction="none")

    @linear_in_totals
    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """The parts of the loss besides `Output.losses`, from the sums of `cross_entropy` and of `Output.terms`.

        The sums are over the whole batch of `count` images. Override it for what is no mean over images.
        """
        return {"cross_entropy": totals["cross_entropy"] / count}

    def constrain_step(self) -> AbstractContextManager[None]:
        """Surrounds the optimiser's step, with gradients turned off."""
        return nullcontext()

    def end_task(self, task: Task, work: TaskWork) -> None:
        """Consolidate. The task's training images cannot be read after this, unless the method replays them."""

    def scores(self, features: Tensor) -> Tensor:
        """Logits (n, all classes seen)."""
        return self.heads(features) / self.settings.temperature
