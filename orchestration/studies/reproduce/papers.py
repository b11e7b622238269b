"""The tables and figures of the papers: their rows as recipes, and their published figures."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.config.yaml_text import read_yaml

LAPTOP = "cifar100-laptop"
_SEEDS = 3


@dataclass(frozen=True)
class Row:
    name: str
    method: str | None
    """None for a method that Perennial lacks."""
    overrides: list[str]
    published: dict[str, list[str]]
    """By benchmark: the accuracy and, if given, the forgetting, as printed."""
    forgetting_comparable: bool

    def on_laptop(self) -> "Row":
        """Without its figures, and without the overrides that give it a paper's pixels and class order."""
        kept = [override for override in self.overrides if not override.startswith(("images.", "data.class_order"))]
        return replace(self, overrides=kept, published={})


@dataclass(frozen=True)
class Item:
    name: str
    title: str
    benchmarks: list[str]
    rows: list[Row]
    metrics: list[str]
    """The keys of the results that the paper calls accuracy and forgetting."""
    seeds: int
    """How many runs a cell has, unless the user names seeds."""

    def select(self, rows: Sequence[str], benchmarks: Sequence[str], laptop: bool) -> "Item":
        by_name = {row.name: row for row in self.rows}
        chosen = [by_name[_match(name, list(by_name), f"a row of {self.name}")] for name in rows] or self.rows
        if laptop and benchmarks:
            raise InputError("--laptop replaces the benchmarks, so --benchmarks would be ignored. Remove one of them.")
        if laptop:
            return replace(self, benchmarks=[LAPTOP], rows=[row.on_laptop() for row in chosen if row.method])
        named = [_match(name, self.benchmarks, f"a benchmark of {self.name}") for name in benchmarks]
        return replace(self, benchmarks=named or self.benchmarks, rows=chosen)


def all_items() -> dict[str, Item]:
    items = {}
    for file in sorted(Path(__file__).with_name("published").glob("*.yaml")):
        paper = read_yaml(file)
        for key, item in paper["items"].items():
            rows = [_row(name, cells, item, paper) for name, cells in item["rows"].items()]
            name = f"{file.stem}-{key}"
            seeds = int(paper.get("seeds", _SEEDS))
            items[name] = Item(name, item["title"], item["benchmarks"], rows, paper["metrics"], seeds)
    return items


def find_item(name: str) -> Item:
    items = all_items()
    return items[_match(name, list(items), "a table or figure")]


def _row(name: str, cells: list[str], item: dict[str, Any], paper: dict[str, Any]) -> Row:
    method, *overrides = paper["rows"].get(name, "").split() or [""]
    published = {
        benchmark: cell.split(" / ") for benchmark, cell in zip(item["benchmarks"], cells, strict=False) if cell
    }
    other_forgetting = paper.get("other_forgetting", [])
    comparable = other_forgetting != "all" and name not in other_forgetting
    return Row(name, method or None, [*overrides, *item.get("overrides", [])], published, comparable)


def _match(wanted: str, known: list[str], what: str) -> str:
    plain = {name.lower(): name for name in known}
    if (found := plain.get(wanted.strip().lower())) is None:
        nearest = difflib.get_close_matches(wanted.lower(), plain, n=1)
        hint = f"Did you mean {plain[nearest[0]]}? " if nearest else ""
        raise InputError(f"{wanted!r} is not {what}. {hint}They are: {', '.join(known)}.")
    return found
