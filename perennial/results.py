"""What the training commands return. Accuracies and forgetting are in percent."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, Unpack

import orchestration
from orchestration.cluster.file import ClusterChoice
from orchestration.console.terminal import quietly
from orchestration.storage.outputs import AnyPath
from orchestration.storage.store import Location
from perennial.models import ExportOptions, Model, export


class Place(NamedTuple):
    storage: Location
    cluster: ClusterChoice


@dataclass(frozen=True)
class _Stored:
    name: str
    """Its folder in the storage, which `resume`, `status` and `delete` take."""
    place: Place = field(repr=False)

    def report(self, out: AnyPath | None = None) -> Path:
        """Write its tables and figures, and return the page."""
        with quietly():
            return orchestration.report(self.name, out=out, **self.place._asdict())

    def _export(self, trial: str | None, folder: AnyPath, **options: Unpack[ExportOptions]) -> Model:
        storage, cluster = self.place
        return export(
            f"{self.name}/{trial}" if trial else self.name, folder, **options, storage=storage, cluster=cluster
        )


@dataclass(frozen=True)
class Scores:
    """The figures of one split."""

    final_accuracy: float
    average_incremental_accuracy: float
    forgetting: float | None
    """None with a single task."""
    accuracy_by_stage: list[float] = field(repr=False)
    """After each task, over all classes so far."""
    accuracy_matrix: list[list[float | None]] = field(repr=False)
    """Row i holds the accuracy on each task so far, after task i. None is for a task with no test image."""
    task_given_accuracy: float | None = field(repr=False)
    """Among the classes of each image's own task. None in a run that an earlier release finished."""
    anytime_accuracy: float | None = field(repr=False)
    """Of a stream."""
    base_accuracy: float | None = field(repr=False)
    novel_accuracy: float | None = field(repr=False)
    harmonic_accuracy: float | None = field(repr=False)
    """The three are those of few-shot sessions."""
    head_accuracy: float | None = field(repr=False)
    tail_accuracy: float | None = field(repr=False)
    """The two are those of a long tail."""


@dataclass(frozen=True)
class Run(Scores, _Stored):
    """A finished run, with the `Scores` of its test images."""

    validation: Scores | None = field(repr=False)
    frozen_baseline: Scores | None = field(repr=False)
    """Those of the recipe `frozen` on the same test images, where `frozen_baseline` is on."""
    tasks: list[list[str]] = field(repr=False)
    """The class names of each task."""
    results: dict[str, Any] = field(repr=False)
    """All of `results.json`."""

    @classmethod
    def of(cls, name: str, place: Place, results: dict[str, Any]) -> Self:
        others = (results.get(split) for split in ("validation", "frozen_baseline"))
        validation, frozen = (Scores(**_figures(found)) if found else None for found in others)
        tasks = results["tasks"]
        return cls(
            name,
            place,
            **_figures(results),
            validation=validation,
            frozen_baseline=frozen,
            tasks=tasks,
            results=results,
        )

    def export(self, folder: AnyPath, **options: Unpack[ExportOptions]) -> Model:
        """Copy its model into a new folder."""
        return self._export(None, folder, **options)


@dataclass(frozen=True)
class Sweep(_Stored):
    """A finished sweep."""

    chosen: dict[str, Any] | None
    """The searched values with the best mean validation accuracy."""
    trials: list[dict[str, Any]] = field(repr=False)
    """The rows of `trials.parquet`: each one's name as `trial`, its settings by dotted key, and its figures."""

    def export(self, folder: AnyPath, trial: str | None = None, **options: Unpack[ExportOptions]) -> Model:
        """Copy a trial's model into a new folder: by default, that of the chosen values with the first seed."""
        return self._export(trial, folder, **options)


@dataclass(frozen=True)
class Table:
    """A table as the command prints it."""

    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Comparison(_Stored):
    """A finished comparison."""

    table: Table = field(repr=False)
    runs: list[dict[str, Any]] = field(repr=False)
    """Each run's `recipe`, `seed`, figures and costs, the best recipe's first."""
    chosen: dict[str, dict[str, Any]]
    """By recipe, the values that its search chose."""
    latex: str = field(repr=False)
    """The table for a paper, with the `columns` that were asked for."""


@dataclass(frozen=True)
class Status:
    """Where a run, a study or a trial stands."""

    name: str
    state: Literal["running", "interrupted", "finished", "stopped", "failed", "damaged"]
    position: str
    final_accuracy: float | None
    failure: str | None


def _figures(results: dict[str, Any]) -> dict[str, Any]:
    return {name: results.get(name) for name in Scores.__dataclass_fields__}
