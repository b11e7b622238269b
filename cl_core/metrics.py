"""Accuracy and forgetting, in percent, from counts of correct predictions, and the calibration error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, harmonic_mean
from typing import Any

import numpy as np

FURTHER_FIGURES = (
    "anytime_accuracy",
    "base_accuracy",
    "novel_accuracy",
    "harmonic_accuracy",
    "head_accuracy",
    "tail_accuracy",
    "task_given_accuracy",
)
"""Each scenario has some of them."""


@dataclass(frozen=True)
class Scores:
    correct: list[list[int]]
    """`correct[i][j]` counts the images of task j that were labelled correctly after task i, for j ≤ i."""
    sizes: list[int]
    """Images per task. Where classes recur, a later task may have none."""
    further: Mapping[str, float] = field(default_factory=dict)
    """Of `FURTHER_FIGURES`, after the last task."""

    @cached_property
    def accuracy_matrix(self) -> list[list[float | None]]:
        return [[percent(hits, size) for hits, size in zip(row, self.sizes, strict=False)] for row in self.correct]

    @property
    def accuracy_by_stage(self) -> list[float]:
        """After each task, the accuracy over all images of the tasks so far."""
        return [100 * sum(row) / sum(self.sizes[: len(row)]) for row in self.correct]

    def forgetting(self, *, signed: bool = False) -> float | None:
        """The mean fall of each earlier task from its best accuracy. Undefined for a single task.

        Signed forgetting leaves the last stage out of the best, so a task that ends higher counts negatively.
        """
        earlier = self._histories(len(self.correct) - 1)
        return fmean(max(own[:-1] if signed else own) - own[-1] for own in earlier) if earlier else None

    def figures(self) -> dict[str, float | None]:
        stages = self.accuracy_by_stage
        return {
            "final_accuracy": stages[-1],
            "task_mean_accuracy": fmean(own[-1] for own in self._histories(len(stages))),
            "average_incremental_accuracy": fmean(stages),
            "forgetting": self.forgetting(),
            "signed_forgetting": self.forgetting(signed=True),
            **self.further,
        }

    def summary(self) -> dict[str, Any]:
        return {"accuracy_matrix": self.accuracy_matrix, "accuracy_by_stage": self.accuracy_by_stage, **self.figures()}

    def _histories(self, tasks: int) -> list[list[float]]:
        """For each of the first so many tasks that has images, its accuracy from its own stage on."""
        sizes = enumerate(self.sizes[:tasks])
        return [[100 * row[task] / size for row in self.correct[task:]] for task, size in sizes if size]


def percent(hits: float, images: float) -> float | None:
    return 100 * hits / images if images else None


def few_shot_figures(correct: Sequence[int], sizes: Sequence[int]) -> dict[str, float | None]:
    """From the counts of each task so far, the first of which is the base task."""
    base, novel = 100 * correct[0] / sizes[0], percent(sum(correct[1:]), sum(sizes[1:]))
    harmonic = None if novel is None else float(harmonic_mean([base, novel]))
    return {"base_accuracy": base, "novel_accuracy": novel, "harmonic_accuracy": harmonic}


def long_tail_figures(correct: np.ndarray, sizes: np.ndarray, trained_on: np.ndarray) -> dict[str, float | None]:
    """From counts by class. The head is the half of the classes with more training images; of equals, the earlier."""
    halves = np.array_split(np.argsort(-trained_on, kind="stable"), 2)
    head, tail = (percent(int(correct[half].sum()), int(sizes[half].sum())) for half in halves)
    return {"head_accuracy": head, "tail_accuracy": tail}


def reliability(probabilities: np.ndarray, correct: np.ndarray, bins: int = 10) -> list[dict[str, Any]]:
    """The predictions in equally wide bins of probability: each one's mean, and its share of correct labels."""
    numbers = np.minimum((probabilities * bins).astype(int), bins - 1)
    return [
        {
            "from": number / bins,
            "to": (number + 1) / bins,
            "images": int((numbers == number).sum()),
            "probability": float(probabilities[numbers == number].mean()),
            "correct": float(correct[numbers == number].mean()),
        }
        for number in np.unique(numbers).tolist()
    ]


def calibration_error(probabilities: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """The expected calibration error: the gap between probability and correctness in a prediction's bin, on average."""
    gaps = (
        row["images"] * abs(row["probability"] - row["correct"]) for row in reliability(probabilities, correct, bins)
    )
    return sum(gaps) / len(probabilities)
