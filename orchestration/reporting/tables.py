"""A report's tables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev
from typing import Any

from orchestration.reporting.columns import COLUMNS, optional_columns
from orchestration.reporting.groups import Finished, Group


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    latex: str | None = None
    """Its form for a paper, which replaces the plain LaTeX."""


def mean_and_deviation(values: Iterable[float | None]) -> str:
    found = [value for value in values if value is not None]
    return "-" if not found else f"{fmean(found):.2f}" + (f" ± {stdev(found):.2f}" if len(found) > 1 else "")


def error_split(run: Finished, after_task: int = -1) -> tuple[float, float]:
    """In percent of the test images so far: given a class of another task, and a wrong class of their own task."""
    correct, in_own_task = run.progress["correct"]["test"][after_task], run.progress["in_own_task"][after_task]
    images = sum(run.progress["sizes"]["test"][: len(correct)])
    return 100 * (images - sum(in_own_task)) / images, 100 * (sum(in_own_task) - sum(correct)) / images


def _figure(key: str, run: Finished, absent: float | None = None) -> float | None:
    return run.results.get(key, absent)


def report_tables(groups: list[Group]) -> list[Table]:
    def table(name: str, title: str, caption: str, columns: dict[str, Callable[[Finished], Any]]) -> Table:
        rows = [
            [g.label, str(len(g.runs)), *(mean_and_deviation(map(of, g.runs)) for of in columns.values())]
            for g in groups
        ]
        return Table(name, title, caption, ["method", "seeds", *columns], rows)

    results = {
        "final accuracy": lambda run: run.results["final_accuracy"],
        "average incremental accuracy": lambda run: run.results["average_incremental_accuracy"],
        "forgetting": lambda run: run.results["forgetting"],
        "wrong task": lambda run: error_split(run)[0],
        "wrong class within the task": lambda run: error_split(run)[1],
    }
    optional = optional_columns([run.results for group in groups for run in group.runs])
    further = {COLUMNS[key].heading: partial(_figure, key) for key in optional if key != "kept_images"}
    if not any(group.is_sequence for group in groups):
        results = {"final accuracy": results["final accuracy"]}
        further.pop(COLUMNS["task_given_accuracy"].heading, None)
    if "kept_images" in optional:
        further[COLUMNS["kept_images"].heading] = partial(_figure, "kept_images", absent=0)
    costs = {
        "trained parameters (thousands)": lambda run: (count := run.results["trained_parameters"]) and count / 1e3,
        "stored state (MB)": lambda run: run.results["state_bytes"] / 1e6,
        "device time (min)": lambda run: sum(run.results["seconds"]) * run.results["workers"] / 60,
    }
    first = groups[0].runs[0]
    last_row = zip(first.results["tasks"], first.results["accuracy_matrix"][-1], strict=True)
    return [
        table(
            "results", "Results", "Percent of the test images: the mean ± the deviation over seeds.", results | further
        ),
        table("costs", "Costs", "Stored state is all that the next task needs. Device time sums over workers.", costs),
        Table(
            "tasks",
            "Tasks",
            f"Of {groups[0].label}, seed {first.seed}.",
            ["classes", "task", "final accuracy"],
            [
                [", ".join(names), str(number), mean_and_deviation([end])]
                for number, (names, end) in enumerate(last_row, start=1)
            ],
        ),
    ]
