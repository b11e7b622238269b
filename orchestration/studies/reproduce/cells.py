"""The runs behind a table, and the table that they give."""

import re
from statistics import fmean
from typing import Any

from orchestration.config.layers import Layer, override_layer, recipe_layers
from orchestration.config.resolve import explicit_values, resolve, resolve_each
from orchestration.reporting.tables import Table, mean_and_deviation
from orchestration.storage.study_types import Cell
from orchestration.studies.reproduce.papers import Item, Row
from orchestration.studies.trial import folder_name

_OTHER_FORMULA = (
    "Forgetting has no gap where it is from EvoPrompt's paper. Those values seem to follow the official code, which "
    "computes ((T − 1)·F − the last task's accuracy) / (T + 2) and not the F that the paper defines."
)


def family(benchmark: str) -> str:
    return re.sub(r"-\d+$", "", benchmark)


def cell_name(row: Row, benchmark: str) -> str:
    """Name a cell so that tables share it, and joint training is one cell for all task counts."""
    where = family(benchmark) if "data.tasks=1" in row.overrides else benchmark
    return ",".join([str(row.method), where, *(override.partition(".")[2] for override in row.overrides)])


def plan_cells(item: Item, own: Layer, seeds: list[Any] | None) -> list[Cell]:
    """The cells of the rows that Perennial can run, with the user's `own` overrides."""
    # A row's own settings come last: they are what makes it that row.
    stacks = {
        cell_name(row, benchmark): [
            *recipe_layers(f"{row.method}/{benchmark}"),
            own,
            Layer(override_layer(row.overrides).values),
        ]
        for row in item.rows
        for benchmark in item.benchmarks
        if row.method
    }
    cells = []
    for (name, layers), config in zip(
        stacks.items(), resolve_each(list(stacks.values())) if stacks else (), strict=True
    ):
        settings = explicit_values(layers)
        chosen = [
            resolve([Layer(settings | {"seed": seed})]).seed
            for seed in seeds or range(config.seed, config.seed + item.seeds)
        ]
        runs = {folder_name(f"{name},seed={seed}"): seed for seed in chosen}
        cells.append(Cell(name=name, settings=settings, runs=runs))
    return cells


def comparison(item: Item, results: dict[str, list[dict[str, Any]]], changed: list[str]) -> Table:
    """Ours beside the published figures. `results` holds each cell's finished runs."""
    printed = [figures for row in item.rows for figures in row.published.values()]
    published = [any(len(figures) > position for figures in printed) for position in range(2)]
    headings, rows = ["row", "benchmark", "seeds"], []
    comparable = [published[0], published[1] and any(row.forgetting_comparable for row in item.rows)]
    for title, is_published, has_gap in zip(("accuracy", "forgetting"), published, comparable, strict=True):
        headings += [title, *([f"published {title}"] if is_published else []), *(["gap"] if has_gap else [])]
    for benchmark in item.benchmarks:
        for row in item.rows:
            runs = results.get(cell_name(row, benchmark), []) if row.method else []
            cells = [row.name, benchmark, str(len(runs)) if row.method else "published only"]
            for position, metric in enumerate(item.metrics):
                ours = [run[metric] for run in runs if run[metric] is not None]
                theirs = [*row.published.get(benchmark, []), "-", "-"][position]
                cells += [mean_and_deviation(ours), *([theirs] if published[position] else [])]
                has_gap = bool(ours) and theirs != "-" and (position == 0 or row.forgetting_comparable)
                if comparable[position]:
                    cells.append(f"{fmean(ours) - float(theirs.split()[0]):+.2f}" if has_gap else "-")
            if row.method or benchmark in row.published:
                rows.append(cells)
    caption = "Percent: the mean ± the deviation over seeds, measured here unless marked as published."
    if published[1] and not all(row.forgetting_comparable for row in item.rows):
        caption += f" {_OTHER_FORMULA}"
    if printed and changed:
        caption += f" These runs have their own {', '.join(changed)}."
    return Table(item.name, item.title, caption, headings, rows)
