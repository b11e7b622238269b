"""The runs behind a table, and the table that they give."""

from statistics import fmean
from typing import Any

from orchestration.config.layers import Layer, override_layer, recipe_layers
from orchestration.config.resolve import explicit_values, resolve
from orchestration.reporting.tables import Table, mean_and_deviation
from orchestration.reproduction.papers import Item, Row
from orchestration.search.trial import folder_name

SEEDS = 3


def cell_name(row: Row, benchmark: str) -> str:
    """Tables that share a cell share its runs."""
    return ",".join([str(row.method), benchmark, *(override.partition(".")[2] for override in row.overrides)])


def plan_cells(item: Item, own: Layer, seeds: list[Any] | None) -> list[dict[str, Any]]:
    """A cell's `name`, its `settings`, and its `runs` as seeds by folder name."""
    cells = []
    for row in filter(lambda row: row.method, item.rows):
        for benchmark in item.benchmarks:
            # A row's own settings come last: they are what makes it that row.
            layers = [*recipe_layers(f"{row.method}/{benchmark}"), own, override_layer(row.overrides)]
            settings, name = explicit_values(layers), cell_name(row, benchmark)
            first = resolve([Layer(settings)]).seed
            chosen = [resolve([Layer(settings | {"seed": seed})]).seed for seed in seeds or range(first, first + SEEDS)]
            runs = {folder_name(f"{name},seed={seed}"): seed for seed in chosen}
            cells.append({"name": name, "settings": settings, "runs": runs})
    return cells


def comparison(item: Item, results: dict[str, list[dict[str, Any]]], changed: list[str]) -> Table:
    """Ours beside the published figures. `results` holds each cell's finished runs."""
    published = any(row.published for row in item.rows)
    headings, rows = ["row", "benchmark", "seeds"], []
    for title, has_gap in (("accuracy", True), ("forgetting", not item.forgetting_note)):
        headings += [title, *([f"published {title}"] if published else []), *(["gap"] if published and has_gap else [])]
    for benchmark in item.benchmarks:
        for row in item.rows:
            runs = results.get(cell_name(row, benchmark), []) if row.method else []
            cells = [row.name, benchmark, str(len(runs)) if row.method else "published only"]
            for position, metric in enumerate(item.metrics):
                ours = [run[metric] for run in runs if run[metric] is not None]
                theirs = [*row.published.get(benchmark, []), "-", "-"][position]
                cells += [mean_and_deviation(ours), *([theirs] if published else [])]
                if published and not (position and item.forgetting_note):
                    cells.append(f"{fmean(ours) - float(theirs.split()[0]):+.2f}" if ours and theirs != "-" else "-")
            if row.method or benchmark in row.published:
                rows.append(cells)
    caption = "Percent: the mean ± the deviation over seeds, measured here unless marked as published."
    if published and item.forgetting_note:
        caption += f" {item.forgetting_note}"
    if published and changed:
        caption += f" These runs depart from the paper in {', '.join(changed)}."
    return Table(item.name, item.title, caption, headings, rows)
