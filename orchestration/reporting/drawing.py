"""What all of a report's figures have in common."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

_STYLE: Any = {
    "text.parse_math": False,  # names are text, also with a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    """Of its files."""
    title: str
    caption: str
    png: bytes
    pdf: bytes


class Gallery:
    def __init__(self) -> None:
        self.pictures: list[Picture] = []

    @contextmanager
    def figure(self, name: str, title: str, caption: str, panels: int = 1, height: float = 3.3) -> Iterator[Any]:
        """Yields the panels' axes. Labelled lines of the first become one legend below."""
        import matplotlib
        from matplotlib.figure import Figure

        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(2.4 + 3.6 * panels, height), dpi=130, layout="constrained")
            axes = figure.subplots(1, panels, squeeze=False)[0]
            yield axes
            handles, labels = axes[0].get_legend_handles_labels()
            if labels:
                columns = max(1, min(4, int(figure.get_figwidth() * 12 / (8 + max(map(len, labels))))))
                figure.legend(handles, labels, loc="outside lower center", ncols=columns)
                figure.set_figheight(height + 0.2 * -(-len(labels) // columns))
            png, pdf = io.BytesIO(), io.BytesIO()
            figure.savefig(png, format="png")
            figure.savefig(pdf, format="pdf")
        self.pictures.append(Picture(name, title, caption, png.getvalue(), pdf.getvalue()))


def curve(axes: Any, places: Sequence[float], by_seed: Any, label: str) -> None:
    """The mean over seeds, in a band of one deviation."""
    values, number = np.array(by_seed, dtype=float), len(axes.lines)
    style = {"marker": "osD^"[number // 10 % 4] if len(places) <= 25 else None, "markersize": 3.5}
    (line,) = axes.plot(places, values.mean(0), label=label, **style)
    if len(values) > 1:
        deviation = values.std(0, ddof=1)
        low, high = values.mean(0) - deviation, values.mean(0) + deviation
        axes.fill_between(places, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if all(isinstance(place, int) for place in places):
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def heatmap(axes: Any, values: Any, rows: Sequence[object], columns: Sequence[object], **style: Any) -> None:
    image = axes.imshow(values, aspect="auto", interpolation="nearest", **style)
    axes.figure.colorbar(image, ax=axes, pad=0.02, aspect=30)
    for set_ticks, names, most in ((axes.set_yticks, rows, 16), (axes.set_xticks, columns, 16)):
        step = -(-len(names) // most)
        set_ticks(range(0, len(names), step), [str(name)[:18] for name in names[::step]])
    if any(isinstance(name, str) for name in columns):
        axes.tick_params("x", labelrotation=90)
