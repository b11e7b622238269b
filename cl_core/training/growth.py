"""Builds a method and replays its tasks, which is how a run resumes and how a teacher is made."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from cl_core.data.scenario import Scenario, Task
from cl_core.errors import InputError
from cl_core.methods import METHODS, find_method
from cl_core.methods.contract import Method
from cl_core.methods.settings import MethodSettings
from cl_core.models import cpu_kernels
from cl_core.models.loading import load_backbone
from cl_core.seeding import seeded_hook
from cl_core.training.experiment import Experiment


class GrowingMethod:
    """A method on a backbone of its own, with the tasks that it has been given."""

    def __init__(
        self, experiment: Experiment, task_count: int, device: torch.device, trained_in: str | None = None
    ) -> None:
        self.seed, self.device = experiment.seed, device
        self.dtype = torch.float64 if experiment.train.precision == "float64" else torch.float32
        if experiment.classifier != "own" and find_method(experiment.method.name).features_grow:
            raise InputError(
                f"classifier={experiment.classifier} cannot follow {experiment.method.name}, whose features get wider "
                "with each task. Set classifier=own."
            )
        backbone = load_backbone(experiment.backbone)
        if device.type == "cpu" and backbone.width >= cpu_kernels.NARROWEST:
            cpu_kernels.keep_freed_memory()
        backbone.bf16 = experiment.train.precision == "bf16"
        if experiment.train.precision == "auto" and trained_in != "float32":
            backbone.bf16 = _suits_bf16(experiment.method, backbone.width, device)
        backbone.tf32 = experiment.train.tf32 and device.type == "cuda" and not backbone.bf16
        if experiment.train.compile:
            backbone.compile_blocks()
        if experiment.train.drop_patches and backbone.rope is not None:
            raise InputError("train.drop_patches does not work with this backbone's rotary positions. Set it to 0.")
        with seeded_hook(device, self.seed, "method"):
            self.method = find_method(experiment.method.name)(experiment.method, backbone, task_count)
        self.method.to(device, self.dtype)
        self.tasks: list[Task] = []
        self.ever_trainable: dict[str, int] = {}
        """The size of each parameter that any task could train."""
        self._after_replay: dict[str, bool] | None = self._trainable()
        """What replaying the tasks makes trainable. None once another hook has changed that."""

    def add(self, task: Task) -> None:
        replayable = self._after_replay == self._trainable()
        self.tasks.append(task)
        with seeded_hook(self.device, self.seed, "task", task.index):
            self.method.add_task(task)
        self.settle()
        self._after_replay = self._trainable() if replayable else None

    def settle(self) -> None:
        """After a hook: give what it assigned the run's device and precision, as resuming would."""
        self.method.to(self.device, self.dtype)
        self.ever_trainable |= {name: p.numel() for name, p in self.method.named_parameters() if p.requires_grad}

    def trainable_state(self) -> dict[str, Tensor]:
        """Each parameter's `requires_grad`, where a replay would not give it back."""
        now = self._trainable()
        return {} if now == self._after_replay else {"mask": torch.tensor(list(now.values()))}

    def restore_trainable(self, state: dict[str, Tensor]) -> None:
        if state and len(state["mask"]) == len(self._trainable()):  # else loading the weights names the difference
            for parameter, trainable in zip(self.method.parameters(), state["mask"].tolist(), strict=True):
                parameter.requires_grad_(trainable)
            self._after_replay = None
            self.settle()

    def _trainable(self) -> dict[str, bool]:
        return {name: parameter.requires_grad for name, parameter in self.method.named_parameters()}


def require_able(method: str, scenario: Scenario) -> None:
    """Refuse tasks in which classes recur, unless the method can take them."""
    if scenario.tasks[0].present is None or find_method(method).takes_any_labels:
        return
    label, tasks = Counter(label for task in scenario.tasks for label in task.labels).most_common(1)[0]
    example = f" ({scenario.class_names[label]!r} is in {tasks} tasks)" if tasks > 1 else ""
    able = ", ".join(other for other in METHODS if find_method(other).takes_any_labels)
    raise InputError(
        f"Classes recur here{example}, and {method} cannot learn a class again. These methods can: {able}. "
        "So can the recipe frozen, and a method of your own that sets `takes_any_labels`."
    )


def _suits_bf16(method: MethodSettings, width: int, device: torch.device) -> bool:
    if device.type == "cpu":
        return method.keeps_accuracy_in_bf16() and width >= cpu_kernels.NARROWEST and cpu_kernels.has_bf16()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class PreviousMethod:
    """The method as it was before the current task, built on first use.

    It is replayed on a second backbone rather than copied, since a copy's hooks would still call the original's layers.
    """

    def __init__(self, build: Callable[[], GrowingMethod]) -> None:
        self._build = build
        self._growing: GrowingMethod | None = None
        self.remember([], {})

    def remember(self, tasks: list[Task], weights: dict[str, Tensor]) -> None:
        self.tasks, self._loaded = list(tasks), False
        self.weights = {name: value.to("cpu", copy=True) for name, value in weights.items()}

    def method(self) -> Method:
        self._growing = growing = self._growing or self._build()
        if not self._loaded:
            for task in self.tasks[len(growing.tasks) :]:
                growing.add(task)
            growing.method.requires_grad_(False).eval().load_state_dict(self.weights)
            self._loaded = True
        return growing.method
