"""The position of a run in its sequence of tasks, and all that is needed to resume from there."""

import copy
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from cl_core.metrics import Scores


@dataclass
class Progress:
    task: int = 0
    """Tasks finished."""
    step: int = 0
    """Steps taken in the next one."""
    losses: dict[str, list[Any]] = field(default_factory=dict)
    """Each part of the loss at every step since the start, up to its last. It is None at a step that lacked it."""
    correct: dict[str, list[list[int]]] = field(default_factory=dict)
    sizes: dict[str, list[int]] = field(default_factory=dict)
    """By split, as `Scores` takes them."""
    further: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    """By split, `Scores.further` after each task. It is empty for a task that an earlier release tested."""
    in_own_task: list[list[int]] = field(default_factory=list)
    """Like `correct` on the test split, but counting every image that got a class of its own task."""
    task_probabilities: list[float] = field(default_factory=list)
    """The mean probability that test images give to each task's classes, after the newest task."""
    within_tasks: list[tuple[int, float | None, float]] = field(default_factory=list)
    """With `train.evaluate_steps`: (steps taken, test accuracy on earlier tasks, on all tasks so far)."""
    seconds: list[float] = field(default_factory=list)
    """Time spent on each task."""
    steps: list[int] = field(default_factory=list)
    """The steps of each task, the current one included."""
    without_gradient: list[str] = field(default_factory=list)
    """The trainable parameters that no step of the current stage has reached."""
    evaluation_seconds: float = 0.0
    """The part of all `seconds` that went into testing after each task."""

    @property
    def steps_taken(self) -> int:
        return max(map(len, self.losses.values()), default=0)

    def copy(self) -> Self:
        """It shares the lists' items, which never change. A deep copy would be slow in a long sequence."""

        def copied(value: Any) -> Any:
            return {key: list(items) for key, items in value.items()} if isinstance(value, dict) else copy.copy(value)

        return type(self)(**{name: copied(value) for name, value in vars(self).items()})

    def record_step(self, losses: dict[str, float]) -> None:
        taken = self.steps_taken
        for name, value in losses.items():
            values = self.losses.setdefault(name, [])
            values += [*[None] * (taken - len(values)), value]
        self.step += 1

    def scores(self, tasks: int | None = None) -> dict[str, Scores]:
        """By split, as they stood after the first `tasks` tasks."""
        further = {split: own[(tasks or len(own)) - 1 :][:1] for split, own in self.further.items()}
        return {
            split: Scores(rows[:tasks], self.sizes[split], *further.get(split, ()))
            for split, rows in self.correct.items()
        }

    def record_further(self, split: str, figures: dict[str, float | None]) -> None:
        """For the task whose `correct` was added last."""
        own = self.further.setdefault(split, [])
        own += [{}] * (len(self.correct[split]) - 1 - len(own))
        own.append({name: value for name, value in figures.items() if value is not None})


@dataclass(frozen=True)
class Snapshot:
    progress: Progress
    tensors: dict[str, Tensor]
    """Named `method.*`, `classifier.*`, `calibration.*`, `trainable.mask` and, within a task, `optimizer.*` and
    `before.*`."""

    def part(self, owner: str) -> dict[str, Tensor]:
        return part_of(self.tensors, owner)


def part_of(tensors: dict[str, Tensor], owner: str) -> dict[str, Tensor]:
    prefix = f"{owner}."
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def under(owner: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `part_of`, as copies on the CPU."""
    return {f"{owner}.{name}": value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
