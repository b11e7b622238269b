"""What a training command asks for, as plain values that mean the same on this machine and on a cluster."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, SkipValidation

from orchestration.config.schema import Config
from orchestration.storage.study_types import Entry, Grid, PaperTable, Range, Search, Values

SearchInput = str | os.PathLike[str] | Mapping[str, Any]
"""A YAML file, or what it would hold."""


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
        changed = change(self.settings)
        return self if changed == self.settings else self.model_validate(self.model_dump() | {"settings": changed})


class RunPlan(_PlanOfOneRecipe):
    command: Literal["run"] = "run"
    validated: SkipValidation[Config | None] = Field(default=None, exclude=True)
    """The settings, in the process that checked them."""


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
    columns: list[str] | None = None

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
    name: str = field(default="", compare=False)


Result = SweepResult | dict[str, Any]
"""What a plan gives: a sweep's result, a run's `results.json`, or the table of a reproduction or comparison."""
