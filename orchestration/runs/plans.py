"""What a training command asks for, as plain values that mean the same on this machine and on a cluster."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

Values = dict[str, Any]
"""Settings by dotted key."""
Grid = dict[str, list[Any]]
"""The values to try, by dotted key."""
SearchInput = str | os.PathLike[str] | Mapping[str, Any]
"""A YAML file, or what it would hold."""


class Stored(BaseModel):
    """The base of what is written to a record. Fields that a later release adds are written back unchanged."""

    model_config = ConfigDict(extra="allow")


class Range(Stored):
    low: Any
    high: Any
    log: bool = False


class Search(Stored):
    space: dict[str, list[Any] | Range]
    points: PositiveInt = 16
    per_round: PositiveInt = 4
    sampler_seed: NonNegativeInt = 0


class Cell(Stored):
    """One method on one benchmark, in a paper's table."""

    name: str
    settings: Values
    runs: dict[str, int]
    """The seeds, by folder name."""


class PaperTable(Stored):
    """The chosen part of a paper's table or figure, with the runs behind it."""

    item: str
    rows: list[str]
    benchmarks: list[str]
    laptop: bool
    changed: list[str]
    """The keys that the user overrode and that can change results."""
    cells: list[Cell]

    def runs(self) -> dict[str, Values]:
        """Each run's settings, by folder name."""
        return {name: cell.settings | {"seed": seed} for cell in self.cells for name, seed in cell.runs.items()}

    def with_settings(self, change: Callable[[Values], Values]) -> Self:
        cells = [cell.model_copy(update={"settings": change(cell.settings)}) for cell in self.cells]
        return self.model_copy(update={"cells": cells})


class Entry(Stored):
    """One recipe of a comparison."""

    label: str
    settings: Values
    needs_own_backbone: bool
    """Whether it exists only on one backbone, as CLIP's methods do."""
    budget: int
    """How many points each recipe may try on validation images."""
    search: Search | None
    seeds: list[int] = Field(default=[])
    rounds: list[list[Values]] = Field(default=[])
    """The points that its search has proposed so far."""
    chosen: Values | None = None


class _Plan(BaseModel):
    overwrite: bool = False
    """Whether to delete what is stored under its name, once the plan has passed its checks."""

    @abstractmethod
    def recipes(self) -> list[Values]:
        """The complete sets of settings that it trains."""

    @abstractmethod
    def with_settings(self, change: Callable[[Values], Values]) -> Self:
        """A copy in which each set of settings has been changed."""

    def methods(self) -> list[str]:
        return [settings["method.name"] for settings in self.recipes()]


class _PlanOfOneRecipe(_Plan):
    settings: Values

    def recipes(self) -> list[Values]:
        return [self.settings]

    def with_settings(self, change: Callable[[Values], Values]) -> Self:
        return self.model_copy(update={"settings": change(self.settings)})


class RunPlan(_PlanOfOneRecipe):
    command: Literal["run"] = "run"


class SweepPlan(_PlanOfOneRecipe):
    command: Literal["sweep"] = "sweep"
    grid: Grid
    """Its last key is `seed`, which is the only one in a search."""
    search: Search | None
    stop_after: list[int]

    def first_point(self) -> Values:
        """A value for each swept key. The `settings` alone need not be valid."""
        axes = self.grid | (self.search.space if self.search else {})
        return {key: axis.low if isinstance(axis, Range) else axis[0] for key, axis in axes.items()}

    def methods(self) -> list[str]:
        swept = (self.search.space if self.search else self.grid).get("method.name")
        return [*super().methods(), *(swept if isinstance(swept, list) else [])]


class ReproducePlan(_Plan):
    command: Literal["reproduce"] = "reproduce"
    table: PaperTable

    def recipes(self) -> list[Values]:
        return [cell.settings for cell in self.table.cells]

    def with_settings(self, change: Callable[[Values], Values]) -> Self:
        return self.model_copy(update={"table": self.table.with_settings(change)})


class ComparePlan(_Plan):
    command: Literal["compare"] = "compare"
    entries: list[Entry]
    seeds: list[int]
    baseline: str | None = None

    def labels(self) -> list[str]:
        return [entry.label for entry in self.entries]

    def recipes(self) -> list[Values]:
        return [entry.settings for entry in self.entries]

    def with_settings(self, change: Callable[[Values], Values]) -> Self:
        entries = [entry.model_copy(update={"settings": change(entry.settings)}) for entry in self.entries]
        return self.model_copy(update={"entries": entries})


class ResumePlan(_Plan):
    """Its recipes and methods are in the stored record."""

    command: Literal["resume"] = "resume"
    overrides: Values

    def recipes(self) -> list[Values]:
        return []

    def with_settings(self, change: Callable[[Values], Values]) -> Self:
        return self.model_copy(update={"overrides": change(self.overrides)})


TrainingPlan = RunPlan | SweepPlan | ReproducePlan | ComparePlan
Plan = Annotated[TrainingPlan | ResumePlan, Field(discriminator="command")]


@dataclass(frozen=True)
class SweepResult:
    trials: list[dict[str, Any]]
    """The rows of `trials.parquet`."""
    chosen: dict[str, Any] | None
    """The searched values with the best mean validation accuracy."""


Result = SweepResult | dict[str, Any]
"""What a plan gives: a sweep's result, a run's `results.json`, or the table of a reproduction or comparison."""
