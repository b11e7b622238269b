"""What a sweep, a comparison or a reproduction is asked for, as both its plan and its record hold it."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

Values = dict[str, Any]
"""Settings by dotted key."""
Grid = dict[str, list[Any]]
"""The values to try, by dotted key."""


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
    title: str | None = None
    """A shipped method's name in a paper's table."""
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

    def shown(self) -> str:
        return self.title or self.label
