"""The figures that compare groups of runs."""

from itertools import accumulate

import numpy as np

from orchestration.reporting.drawing import Gallery, curve
from orchestration.reporting.groups import Group
from orchestration.reporting.tables import error_split

_FIGURES = {"final_accuracy": "Final accuracy (%)", "forgetting": "Forgetting (%)"}


def draw_comparisons(gallery: Gallery, groups: list[Group]) -> None:
    with gallery.figure("accuracy", "Accuracy by task", "On all test images of the tasks so far.") as (axes,):
        for group in groups:
            curve(axes, _tasks(group), [run.results["accuracy_by_stage"] for run in group.runs], group.label)
        axes.set(xlabel="after task", ylabel="Accuracy (%)")

    _anytime(gallery, [group for group in groups if "anytime_accuracy" in group.runs[0].results])
    caption = "A wrong task means that heads or class statistics are not comparable. A wrong class within the task "
    with gallery.figure("errors", "Two kinds of error", caption + "means that the task itself is lost.", 2) as panels:
        for kind, (axes, title) in enumerate(zip(panels, ("Wrong task", "Wrong class within the task"), strict=True)):
            for group in groups:
                errors = [[error_split(run, task - 1)[kind] for task in _tasks(group)] for run in group.runs]
                curve(axes, _tasks(group), errors, group.label)
            axes.set(title=title, xlabel="after task", ylabel="% of test images")
        top = max(axes.get_ylim()[1] for axes in panels)
        for axes in panels:
            axes.set_ylim(0, top)

    sequences = [group for group in groups if group.is_sequence]
    _recency_bias(gallery, [group for group in sequences if group.identity["data.scenario"] == "classes"])
    _eta(gallery, sequences)
    _pretraining(gallery, sequences)
    _stability_gap(gallery, [group for group in sequences if group.runs[0].progress["within_tasks"]])


def _tasks(group: Group) -> range:
    return range(1, len(group.runs[0].results["tasks"]) + 1)


def _anytime(gallery: Gallery, groups: list[Group]) -> None:
    if groups:
        caption = "On the classes that the stream has shown so far. A curve's mean is its anytime accuracy."
        with gallery.figure("anytime", "Accuracy along the stream", caption) as (axes,):
            for group in groups:
                seen = list(accumulate(group.runs[0].results["train_images"]))
                curve(axes, seen, [run.results["accuracy_by_stage"] for run in group.runs], group.label)
            axes.set(xlabel="images seen", ylabel="Accuracy (%)")


def _recency_bias(gallery: Gallery, groups: list[Group]) -> None:
    if groups:
        caption = (
            "The probability that the final model gives to each task's classes. With equal tasks, flat is unbiased."
        )
        with gallery.figure("recency-bias", "Recency bias", caption) as (axes,):
            for group in groups:
                curve(axes, _tasks(group), [run.progress["task_probabilities"] for run in group.runs], group.label)
            axes.set(xlabel="task", ylabel="Mean probability", ylim=(0, None))


def _eta(gallery: Gallery, groups: list[Group]) -> None:
    lines: dict[str, list[Group]] = {}
    for group in sorted((g for g in groups if "method.eta" in g.identity), key=lambda g: -g.identity["method.eta"]):
        lines.setdefault(" ".join(word for word in group.label.split() if not word.startswith("eta=")), []).append(
            group
        )
    if lines := {label: members for label, members in lines.items() if len(members) > 1}:
        with gallery.figure("eta", "The η trade-off", "Lower η is more plastic and less stable.", 2) as panels:
            for axes, (figure, title) in zip(panels, _FIGURES.items(), strict=True):
                for label, members in lines.items():
                    etas = [group.identity["method.eta"] for group in members]
                    axes.errorbar(etas, *_spreads(members, figure), label=label, marker="o", markersize=4, capsize=3)
                    axes.set_xticks(etas[:: -(-len(etas) // 8)])
                axes.set(xlabel="η", ylabel=title)
                axes.invert_xaxis()


def _pretraining(gallery: Gallery, groups: list[Group]) -> None:
    if len({group.identity["backbone.name"] for group in groups}) < 2:
        return
    ordered = sorted(groups, key=lambda group: (group.identity["backbone.name"], group.identity["method.name"]))
    methods = list(dict.fromkeys(group.identity["method.name"] for group in ordered))
    names = [g.label if "backbone.name" in g.label else f"{g.label} {g.identity['backbone.name']}" for g in ordered]
    caption, height = "The same methods on other backbones.", 1.2 + 0.3 * len(groups)
    with gallery.figure("pretraining", "Pre-trainings", caption, 2, height) as panels:
        for axes, (figure, title) in zip(panels, _FIGURES.items(), strict=True):
            means, deviations = _spreads(ordered, figure)
            colours = [f"C{methods.index(group.identity['method.name'])}" for group in ordered]
            axes.bar_label(axes.barh(range(len(ordered)), means, xerr=deviations, color=colours), fmt="%.1f", padding=2)
            shown = [name.replace("backbone.name=", "")[-60:] for name in names] if axes is panels[0] else []
            axes.set_yticks(range(len(shown)), shown)
            axes.set(xlabel=title, xmargin=0.15)
            axes.invert_yaxis()


def _stability_gap(gallery: Gallery, groups: list[Group]) -> None:
    if not groups:
        return
    caption = "Test accuracy within tasks, for each group's first seed. A dip after a grey line is the stability gap."
    with gallery.figure("stability-gap", "The stability gap", caption, 2) as panels:
        for column, (axes, title) in enumerate(
            zip(panels, ("Earlier tasks", "All tasks so far"), strict=True), start=1
        ):
            for group in groups:
                points = np.array(group.runs[0].progress["within_tasks"], dtype=float)
                curve(axes, points[:, 0].tolist(), [points[:, column]], group.label)
            for boundary in list(accumulate(groups[0].runs[0].results["steps"]))[:-1]:
                axes.axvline(boundary + 0.5, color="0.85", zorder=0)
            axes.set(title=title, xlabel="step", ylabel="Accuracy (%)", xlim=(0, None), ylim=(-2, 102))


def _spreads(groups: list[Group], figure: str) -> tuple[list[float], list[float] | None]:
    values = [[run.results[figure] for run in group.runs] for group in groups]
    deviations = [float(np.std(seeds, ddof=1)) if len(seeds) > 1 else 0 for seeds in values]
    return [float(np.mean(seeds)) for seeds in values], deviations if any(deviations) else None
