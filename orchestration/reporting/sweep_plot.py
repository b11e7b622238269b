"""Accuracy and forgetting over one searched setting, as in figure 4 of the CPG paper."""

import io
import math
from collections.abc import Callable
from typing import Any

from orchestration.console.formats import show_value, show_values
from orchestration.reporting.trials import PointResults

Plot = Callable[[str, list[PointResults], PointResults | None, str], bytes]
"""Makes a PNG from the key, all points, the chosen one and a title."""
_SYMBOLS = {"method.eta": "η"}
_PANELS = {
    "final_accuracy": "Final accuracy (%)",
    "forgetting": "Forgetting (%)",
    "new_task_loss": "Training loss on new tasks",
}
_CHOSEN = "chosen on validation"


def plot_grid(key: str, points: list[PointResults], chosen: PointResults | None, title: str) -> bytes:
    """A line for each combination of the other searched settings. Bars span one deviation over seeds."""
    ticks = list(dict.fromkeys(show_value(point.values[key]) for point in points))
    lines: dict[str, list[PointResults]] = {}
    for point in points:
        others = {other: value for other, value in point.values.items() if other != key}
        lines.setdefault(show_values(others), []).append(point)

    def panel(axes: Any, figure: str) -> None:
        for number, (line, members) in enumerate(lines.items()):
            places = [ticks.index(show_value(point.values[key])) for point in members]
            colour = "0.3" if figure == "new_task_loss" and not line else f"C{number}"
            _draw(axes, places, members, figure, label=line or "test", color=colour, marker="o")
            if not line:
                _draw(axes, places, members, f"validation_{figure}", label="validation", color="C1", fmt="s--")
        if chosen:
            place = ticks.index(show_value(chosen.values[key]))
            axes.axvspan(place - 0.2, place + 0.2, color="0.9", zorder=0, label=_CHOSEN)
        axes.set_xticks(range(len(ticks)), ticks, parse_math=False)

    return _figure(key, points, title, panel)


def plot_search(key: str, points: list[PointResults], chosen: PointResults | None, title: str) -> bytes:
    """A dot for each finished point. The other searched settings vary among them too."""
    values = [point.values[key] for point in points]
    numeric = all(type(value) in (int, float) for value in values)
    places = values if numeric else [show_value(value).replace("$", r"\$") for value in values]

    def panel(axes: Any, figure: str) -> None:
        _draw(axes, places, points, figure, label="test", color="0.3" if figure == "new_task_loss" else "C0", fmt="o")
        _draw(axes, places, points, f"validation_{figure}", label="validation", color="C1", fmt="s")
        if chosen:
            axes.axvline(places[points.index(chosen)], color="0.9", linewidth=12, zorder=0, label=_CHOSEN)
        if numeric and 0 < min(values) < max(values) / 30:
            axes.set_xscale("log")

    return _figure(key, points, title, panel)


def _figure(key: str, points: list[PointResults], title: str, panel: Callable[[Any, str], None]) -> bytes:
    from matplotlib.figure import Figure

    shown = {name: label for name, label in _PANELS.items() if any(point.spread(name) for point in points)}
    figure = Figure(figsize=(1 + 3.3 * len(shown), 3.8), dpi=150, layout="constrained")
    seeds = len(points[0].rows)
    spread = "one seed" if seeds == 1 else f"mean ± deviation over {seeds} seeds"
    figure.suptitle(f"{title}: {spread}", parse_math=False)
    panels = figure.subplots(1, len(shown), squeeze=False)[0]
    for axes, (name, label) in zip(panels, shown.items(), strict=True):
        panel(axes, name)
        axes.set(xlabel=_SYMBOLS.get(key, key), ylabel=label)
        axes.grid(axis="y", color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _draw(axes: Any, places: list[Any], points: list[PointResults], figure: str, **style: Any) -> None:
    spreads = [point.spread(figure) for point in points]
    if any(spreads):
        means = [spread[0] if spread else math.nan for spread in spreads]
        deviations = [(spread and spread[1]) or 0 for spread in spreads]
        axes.errorbar(places, means, deviations if any(deviations) else None, capsize=3, markersize=4, **style)
