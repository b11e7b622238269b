"""Accuracy and forgetting over one searched setting, as in figure 4 of the CPG paper."""

import io
import math
from typing import Any

from orchestration.reporting.trials import Setting, show_value, show_values

_SYMBOLS = {"method.eta": "η"}


def plot_over(key: str, settings: list[Setting], chosen: Setting | None, title: str) -> bytes:
    """A PNG with a line for each combination of the other searched settings. Bars span one deviation over seeds."""
    from matplotlib.figure import Figure

    ticks = list(dict.fromkeys(show_value(setting.values[key]) for setting in settings))
    lines: dict[str, list[Setting]] = {}
    for setting in settings:
        others = {other: value for other, value in setting.values.items() if other != key}
        lines.setdefault(show_values(others), []).append(setting)

    figure = Figure(figsize=(9, 3.9), dpi=150, layout="constrained")
    seeds = len(settings[0].rows)
    figure.suptitle(
        f"{title}: " + ("one seed" if seeds == 1 else f"mean ± deviation over {seeds} seeds"), parse_math=False
    )
    panels = figure.subplots(1, 2)
    for axes, name, label in zip(
        panels, ("final_accuracy", "forgetting"), ("Final accuracy", "Forgetting"), strict=True
    ):
        for number, (line, members) in enumerate(lines.items()):
            places = [ticks.index(show_value(setting.values[key])) for setting in members]
            _draw(axes, places, members, name, label=line or "test", color=f"C{number}", marker="o")
            if len(lines) == 1:
                _draw(axes, places, members, f"validation_{name}", label="validation", color="C1", marker="s", ls="--")
        if chosen:
            place = ticks.index(show_value(chosen.values[key]))
            axes.axvspan(place - 0.2, place + 0.2, color="0.9", zorder=0, label="chosen on validation")
        axes.set_xticks(range(len(ticks)), ticks, parse_math=False)
        axes.set(xlabel=_SYMBOLS.get(key, key), ylabel=f"{label} (%)")
        axes.grid(axis="y", color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _draw(axes: Any, places: list[int], settings: list[Setting], figure: str, **style: Any) -> None:
    spreads = [setting.spread(figure) for setting in settings]
    if any(spreads):
        means = [spread[0] if spread else math.nan for spread in spreads]
        deviations = [(spread and spread[1]) or 0 for spread in spreads]
        axes.errorbar(places, means, deviations if any(deviations) else None, capsize=3, markersize=4, **style)
