"""Reads a list without a header, as many data sets ship one for each split: a path on each line, then its label."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from cl_core.data.decoding import EXTENSIONS
from cl_core.data.indexing.split_names import split_named
from cl_core.data.text import counted
from cl_core.errors import InputError

Row = tuple[str, list[str]]
"""Its place, such as `Line 4`, and its cells."""
_PATH = re.compile(rf"\"([^\"]+)\"|(.*?(?:{'|'.join(map(re.escape, EXTENSIONS))})(?=\s|$)|\S+)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"-?[0-9]+(\.0+)?")


def split_at_spaces(lines: list[str]) -> Iterable[Row]:
    """A path may hold spaces, and so may a label that is a name."""
    for number, line in enumerate(lines, 1):
        line = line.strip().strip("\ufeff\0")
        if not line.startswith("# ") and (path := _PATH.match(line)):
            words = line[path.end() :].split()
            labels = words if all(map(_WHOLE_NUMBER.fullmatch, words)) else [" ".join(words).strip('"')]
            yield f"Line {number}", [path[1] or path[2], *labels]


def path_position(cells: list[str], names_an_image: Callable[[str], bool]) -> int | None:
    with_extension = (at for at, cell in enumerate(cells) if cell.lower().endswith(EXTENSIONS))
    return next(with_extension, None) or (0 if names_an_image(cells[0]) else None)


def roles_by_position(file: Path, rows: list[Row], path: int, label_column: str | None) -> dict[str, int]:
    """The label is the first column after the path, or else the last before it. `label_column` counts from 1."""
    (first, cells), roles = rows[0], {"path": path}
    if label_column is None:
        return roles
    filled = [at for at, cell in enumerate(cells) if cell]
    for place, other in rows:
        if [at for at, cell in enumerate(other) if cell] != filled:
            values = counted(sum(map(bool, other)), "value")
            raise InputError(
                f"{place} of {file} has {values}, and {first.lower()} has {len(filled)}. "
                "Give each image its path and one label."
            )
    others = [at for at in filled if at > path] + [at for at in reversed(filled) if at < path]
    if label_column != "auto":
        number = label_column.lower().removeprefix("column").strip()
        if not (number.isdecimal() and int(number) - 1 in others):
            raise InputError(f"{file} has no header, so data.label_column should be a column's number, such as 2.")
        roles["label"] = int(number) - 1
    for at in (at for at in others if at not in roles.values()):
        roles.setdefault("split" if all(split_named(cells[at]) for _, cells in rows) else "label", at)
    return roles
