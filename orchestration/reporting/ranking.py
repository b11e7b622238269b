"""A comparison's table: a row for each recipe, with its paired differences from the baseline."""

from contextlib import suppress
from statistics import fmean
from typing import Any

from cl_core.errors import InputError
from cl_core.metrics import FURTHER_FIGURES
from orchestration.console import latex
from orchestration.console.formats import show_values
from orchestration.reporting.columns import COLUMNS, OPTIONAL, SCORES, Column, optional_columns
from orchestration.reporting.protocol import describe_protocol
from orchestration.reporting.tables import Table, mean_and_deviation
from orchestration.storage.folder import Folder
from orchestration.storage.record import read_prediction_seconds, read_progress, read_results, trial_folder
from orchestration.storage.record_types import ComparisonRecord

Figures = dict[str, Any]
_COSTS = {
    "trained_parameters": ("trained_parameters", 1e-3),
    "stored_state": ("state_bytes", 1e-6),
    "training_time": ("training_seconds", 1),
    "prediction_time": ("prediction_seconds_per_image", 1e3),
}
_ON_COMMON_SEEDS = "on_common_seeds"


class Ranking:
    def __init__(self, record: ComparisonRecord, root: Folder) -> None:
        self.record = record
        self._folders: dict[str, list[Folder]] = {entry.label: [] for entry in record.entries}
        self._runs: dict[str, dict[int, Figures]] = {entry.label: {} for entry in record.entries}
        self._results: dict[str, list[Figures]] = {entry.label: [] for entry in record.entries}
        for trial in record.trials:
            if not trial.values["search"]:
                recipe, seed, folder = trial.values["recipe"], trial.values["seed"], trial_folder(root, trial.name)
                self._folders[recipe].append(folder)
                with suppress(InputError):  # the report's notes name a damaged run
                    if results := read_results(folder):
                        self._results[recipe].append(results)
                        self._runs[recipe][seed] = {"recipe": recipe, "seed": seed, **_figures(results, folder)}
        seeds = [set(runs) for runs in self._runs.values() if runs]
        self._common = sorted(set.intersection(*seeds)) if seeds else []
        self._is_uneven = any(len(own) > len(self._common) for own in seeds)
        self._order = sorted(self._runs, key=self._merit, reverse=True)

    def runs(self) -> list[Figures]:
        """The figures of each finished run."""
        return [run for recipe in self._order for run in self._runs[recipe].values()]

    def folders(self) -> list[Folder]:
        """Of all runs but those of searches, the best recipe's first."""
        return [folder for recipe in self._order for folder in self._folders[recipe]]

    def tables(self) -> list[Table]:
        """The table and, after a search, the chosen values."""
        searched = [entry for entry in self.record.entries if entry.search]
        rows = [[e.label, str(sum(map(len, e.rounds))), show_values(e.chosen or {}) or "-"] for e in searched]
        caption = "The values with the best final accuracy on validation images, with the first seed."
        search = Table("search", "Search", caption, ["recipe", "points tried", "chosen"], rows)
        return [self.table(), *([search] if rows else [])]

    def table(self) -> Table:
        columns, cells = self._columns(), [self._cells(recipe) for recipe in self._order]
        headings = ["recipe", *(column.heading.format(self.record.baseline) for column in columns.values())]
        rows = [[recipe, *(own[key] for key in columns)] for recipe, own in zip(self._order, cells, strict=True)]
        return Table("comparison", "Comparison", self._caption(), headings, rows, self._latex(cells))

    def _columns(self) -> dict[str, Column]:
        shown = [*self._called_for(), *(self.record.columns or ())]
        columns = {key: column for key, column in COLUMNS.items() if key in shown or key not in OPTIONAL}
        if not (self._is_uneven and self._common):
            return columns
        seeds = ", ".join(map(str, self._common))
        on_common = Column(f"accuracy on seed {seeds}", f"Acc., seed {seeds} ↑", max)
        return {"seeds": COLUMNS["seeds"], _ON_COMMON_SEEDS: on_common} | columns

    def _called_for(self) -> list[str]:
        """The scenario's own figures and the memory. The accuracy with the task given has to be asked for."""
        return [key for key in optional_columns(self.runs()) if key != "task_given_accuracy"]

    def _cells(self, recipe: str) -> dict[str, str]:
        runs = self._runs[recipe].values()
        return {
            "seeds": str(len(runs)),
            _ON_COMMON_SEEDS: f"{self._merit(recipe):.2f}" if runs else "-",
            **{score: mean_and_deviation(run[score] for run in runs) for score in (*SCORES, *FURTHER_FIGURES)},
            "kept_images": f"{fmean(run['kept_images'] for run in runs):.0f}" if runs else "-",
            "accuracy_difference": self._paired_difference(recipe, "final_accuracy"),
            "forgetting_difference": self._paired_difference(recipe, "forgetting"),
            **{name: _mean([run[key] for run in runs], unit) for name, (key, unit) in _COSTS.items()},
        }

    def _latex(self, cells: list[dict[str, str]]) -> str:
        """The chosen columns, under the methods' names as papers print them."""
        names, columns = {entry.label: entry.shown() for entry in self.record.entries}, self._columns()
        keys = [key for key in ("seeds", _ON_COMMON_SEEDS) if self._is_uneven and key in columns]
        usual = [*SCORES, *self._called_for()]
        if "anytime_accuracy" in usual:  # the same figure, under the name that streams have for it
            usual.remove("average_incremental_accuracy")
        keys += [key for key in self.record.columns or usual if key not in keys and key in columns]
        by_column = [["Method", *(latex.text(names[recipe]) for recipe in self._order)]]
        for key in keys:
            column, own = columns[key], [row[key] for row in cells]
            # Means over different seeds do not say which is best.
            best = set() if self._is_uneven and key in (*SCORES, *FURTHER_FIGURES) else _best(own, column)
            heading = latex.text(column.in_paper.format(names[self.record.baseline]))
            by_column.append([heading, *(latex.figure(cell, bold=cell in best) for cell in own)])
        caption = f"{describe_protocol(self.record.entries, self._results)} {self._reading(keys)}"
        return latex.floating_table(list(zip(*by_column, strict=True)), caption, "tab:comparison")

    def _reading(self, keys: list[str]) -> str:
        """How to read the LaTeX table's figures."""
        seeds, spread = ", ".join(map(str, self._common)), "the mean ± the sample deviation over"
        over = f"{spread} seeds {seeds}" if len(self._common) > 1 else f"one run, with seed {seeds}"
        over = f"{spread} seeds, which differ between methods" if self._is_uneven else over
        budget = self.record.entries[0].budget
        sentences = [
            (budget, f"Each method could try {budget} settings on validation images."),
            (True, f"Accuracy and forgetting are in percent: {over}."),
            (any(key.endswith("_difference") for key in keys), "Differences are taken seed by seed."),
            (len(self._order) > 1, "The best is in bold."),
        ]
        return " ".join(sentence for applies, sentence in sentences if applies)

    def _caption(self) -> str:
        sentences = [
            "Percent of the test images: the mean ± the sample deviation over seeds.",
            f"Differences from {self.record.baseline} are taken seed by seed, on the seeds that both have.",
        ]
        if self._is_uneven:
            order = "The rows are ordered on those that all have." if self._common else "They have none in common."
            sentences.append(f"The recipes have different seeds, so compare their differences, not means. {order}")
        if budget := self.record.entries[0].budget:
            sentences.append(f"Each recipe could try {budget} settings on validation images.")
        backbones = {entry.label: entry.settings.get("backbone.name") for entry in self.record.entries}
        if len(set(backbones.values())) > 1:
            own = [f"{e.label} ({backbones[e.label]})" for e in self.record.entries if e.needs_own_backbone]
            sentences += [f"These need a backbone of their own: {', '.join(own)}."] if own else []
        return " ".join(sentences)

    def _merit(self, recipe: str) -> float:
        runs = self._runs[recipe]
        return fmean(runs[seed]["final_accuracy"] for seed in self._common or runs) if runs else -1

    def _paired_difference(self, recipe: str, score: str) -> str:
        own, baseline = self._runs[recipe], self._runs[self.record.baseline]
        pairs = [(own[seed][score], baseline[seed][score]) for seed in own if seed in baseline]
        differences = [ours - theirs for ours, theirs in pairs if ours is not None]
        if recipe == self.record.baseline or not differences:
            return "-"
        return ("-" if round(fmean(differences), 2) < 0 else "+") + mean_and_deviation(differences).removeprefix("-")


def _figures(results: dict[str, Any], folder: Folder) -> Figures:
    seconds = sum(results["seconds"]) - read_progress(folder)["evaluation_seconds"]
    return {
        **{key: results[key] for key in (*SCORES, "trained_parameters", "state_bytes")},
        **{key: results.get(key) for key in FURTHER_FIGURES},
        "kept_images": results.get("kept_images", 0),
        "training_seconds": seconds * results["workers"],
        "prediction_seconds_per_image": read_prediction_seconds(folder),
    }


def _mean(values: list[float | None], unit: float) -> str:
    found = [value for value in values if value is not None]
    return f"{fmean(found) * unit:.2f}" if found else "-"


def _best(cells: list[str], column: Column) -> set[str]:
    """The cells whose mean is the best as printed. A lone figure has nothing to beat."""
    means = [(cell, float(cell.split()[0])) for cell in cells if cell != "-"]
    if column.best is None or len(means) < 2:
        return set()
    best = column.best(mean for _, mean in means)
    return {cell for cell, mean in means if mean == best}
