"""Reads labels that are given as a column of 0 and 1 for each class."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cl_core.data.sources.finding import NotAManifest
from cl_core.data.sources.headerless import Row
from cl_core.errors import InputError

_NO_CLASS = ("unlabeled", "unlabelled")
"""Roboflow's column for images without a label."""


class SeveralLabels(NotAManifest):
    """Most rows have no single 1. That is harmless only where the columns tag images that lie in class folders."""


def class_columns(rows: list[Row], candidates: Sequence[int], label: int | None) -> list[int]:
    """The classes' columns, if there are such. `label` may be one of them: a class can be called `target`."""
    flags = [at for at in candidates if _holds_flags(Counter(cells[at] for _, cells in rows if cells[at]))]
    if label is None:
        return flags if len(flags) > 1 else []
    return flags if len(flags) > 2 and label in flags and _mostly_one(rows, flags, 0.9) else []


def labels_of(file: Path, header: list[str], rows: list[Row], columns: list[int]) -> list[str]:
    """Each row's class, or an empty text."""
    marked = [[header[at] for at in columns if _flag(cells[at])] for _, cells in rows]
    is_meant = _mostly_one(rows, columns, 0.5)
    refusal = InputError if is_meant else SeveralLabels
    for (place, cells), names in zip(rows, marked, strict=True):
        if odd := [at for at in columns if _flag(cells[at]) is None]:
            raise refusal(f"{place} of {file} has {cells[odd[0]]!r} in the column {header[odd[0]]!r}. Write 0 or 1.")
        if len(names) > 1 or not (names or is_meant):
            problem = f"several labels, {names[0]!r} and {names[1]!r}" if names else "a 1 in no class's column"
            raise refusal(f"{place} of {file} has {problem}. Give each image one, or set data.label_column.")
    return [names[0] if names and names[0].lower() not in _NO_CLASS else "" for names in marked]


def _holds_flags(counts: Counter[str]) -> bool:
    """A few stray cells are mistakes to be named. They must not make the class vanish."""
    strays = [count for cell, count in counts.items() if _flag(cell) is None]
    return bool(counts) and len(strays) <= 3 and sum(strays) <= counts.total() / 5


def _mostly_one(rows: list[Row], columns: list[int], share: float) -> bool:
    return sum(sum(bool(_flag(cells[at])) for at in columns) == 1 for _, cells in rows) > share * len(rows)


def _flag(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".") or 0))
    except ValueError:
        return {"false": False, "no": False, "true": True, "yes": True}.get(cell.lower())
