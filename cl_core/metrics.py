"""Accuracy and forgetting, in percent, from counts of correct predictions, and the calibration error."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Scores:
    correct: list[list[int]]
    """`correct[i][j]` counts the images of task j that were labelled correctly after task i, for j ≤ i."""
    sizes: list[int]
    """Images per task."""

    @cached_property
    def accuracy_matrix(self) -> list[list[float]]:
        return [[100 * hits / size for hits, size in zip(row, self.sizes, strict=False)] for row in self.correct]

    @property
    def accuracy_by_stage(self) -> list[float]:
        """After each task, the accuracy over all images of the tasks so far."""
        return [100 * sum(row) / sum(self.sizes[: len(row)]) for row in self.correct]

    def forgetting(self, *, signed: bool = False) -> float | None:
        """The mean fall of each earlier task from its best accuracy. Undefined for a single task.

        Signed forgetting leaves the last stage out of the best, so a task that ends higher counts negatively.
        """
        matrix = self.accuracy_matrix
        if len(matrix) < 2:
            return None
        stages = matrix[:-1] if signed else matrix
        return fmean(max(row[task] for row in stages[task:]) - matrix[-1][task] for task in range(len(matrix) - 1))

    def figures(self) -> dict[str, float | None]:
        stages = self.accuracy_by_stage
        return {
            "final_accuracy": stages[-1],
            "task_mean_accuracy": fmean(self.accuracy_matrix[-1]),
            "average_incremental_accuracy": fmean(stages),
            "forgetting": self.forgetting(),
            "signed_forgetting": self.forgetting(signed=True),
        }

    def summary(self) -> dict[str, Any]:
        return {"accuracy_matrix": self.accuracy_matrix, "accuracy_by_stage": self.accuracy_by_stage, **self.figures()}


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
