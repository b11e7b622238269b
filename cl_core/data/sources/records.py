"""Reads the rows of a CSV, TSV or JSON Lines file that lists images, as people and their tools save it."""

import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cl_core.data.indexing.columns import HEADINGS, find_column
from cl_core.data.indexing.walking import is_image
from cl_core.data.sources.parquet import rows_of
from cl_core.data.text import GUESSED_ENCODING, decode_text
from cl_core.errors import InputError

_SEPARATORS = ",\t;|"
_MOST_TITLE_ROWS = 20


class NotAManifest(InputError):
    """A file has no columns of paths and labels, or lists no image that exists."""


@dataclass(frozen=True)
class Records:
    header: list[str]
    columns: dict[str, int]
    """The position of each role in the header."""
    rows: Iterable[tuple[str, list[str]]]
    """Each row's place, such as `Line 4`, and its cells."""
    titles: list[str] = field(default_factory=list)
    """The places of the rows above the header."""
    notes: list[str] = field(default_factory=list)


def read_records(file: Path, label_column: str) -> Records:
    if file.suffix.lower() == ".parquet":
        return _from_objects(file, [(f"Row {n}", row) for n, row in enumerate(rows_of(file), 1)], label_column)
    try:
        text, encoding = decode_text(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    lines = io.StringIO(text.rstrip("\x1a\0"), newline="").readlines()
    if file.suffix.lower() == ".jsonl":
        records = _from_objects(file, list(_json_objects(file, lines)), label_column)
    else:
        records = _from_csv(file, lines, label_column)
    if encoding == GUESSED_ENCODING:
        records.notes.append(f"{file} is not UTF-8, so it was read as Windows-1252.")
    return records


def _find_roles(header: list[str], file: Path, label_column: str) -> dict[str, int] | None:
    found = {role: find_column(header, role, file, label_column if role == "label" else "auto") for role in HEADINGS}
    columns = {role: position for role, position in found.items() if position is not None}
    return columns if {"path", "label"} <= columns.keys() else None


def _describe_no_columns(file: Path, label_column: str, found: str) -> str:
    label = "label" if label_column == "auto" else label_column
    return (
        f"{file} has no header row with the columns path and {label}. {found}. "
        "Add or rename them, or set data.label_column."
    )


def _json_objects(file: Path, lines: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if line := line.strip().lstrip("\ufeff"):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise InputError(f"Line {number} of {file} is not a JSON object. Write one object on each line.")
            yield f"Line {number}", row


def _from_objects(file: Path, objects: list[tuple[str, dict[str, Any]]], label_column: str) -> Records:
    header = list(dict.fromkeys(key for _, row in objects for key in row))
    if not (columns := _find_roles(header, file, label_column)):
        raise NotAManifest(_describe_no_columns(file, label_column, f"Its keys are {', '.join(header[:20])}"))

    def cell(place: str, value: Any, position: int) -> str:
        if not isinstance(value, list | dict):
            return "" if value is None or value != value else str(value).strip()  # NaN is not equal to itself
        if position in columns.values():
            raise InputError(f"{place} of {file} has several values for {header[position]}. Give each image one.")
        return ""

    rows = ((place, [cell(place, row.get(key), at) for at, key in enumerate(header)]) for place, row in objects)
    return Records(header, columns, rows)


def _from_csv(file: Path, lines: list[str], label_column: str) -> Records:
    for separator in _SEPARATORS:
        above: list[tuple[int, int, list[str]]] = []
        for first, last, cells in itertools.islice(_csv_rows(file, lines, separator, False), _MOST_TITLE_ROWS):
            if columns := _find_roles(cells, file, label_column):
                if listed := _lines_with_images(file, lines, separator, range(1, last + 1), columns):
                    raise InputError(
                        f"Line {listed[0]} of {file} lists an image, but the header on line {first} has not ended "
                        "before it. Put the header first, and check its quotes."
                    )
                rows = _csv_body(file, lines, separator, cells, columns, len(above) + 1)
                return Records(cells, columns, rows, [f"line {line}" for line, _, title in above if any(title)])
            above.append((first, last, cells))
    start = next((line.strip() for line in lines if line.strip()), "")
    raise NotAManifest(_describe_no_columns(file, label_column, f"It starts with {start[:100]!r}"))


def _csv_body(
    file: Path, lines: list[str], separator: str, header: list[str], columns: dict[str, int], skipped: int
) -> Iterator[tuple[str, list[str]]]:
    for first, last, cells in itertools.islice(_csv_rows(file, lines, separator, True), skipped, None):
        # Two ditto marks make a valid quoted cell of all between them, so a strict parser would not notice.
        if last > first and len(_lines_with_images(file, lines, separator, range(first, last + 1), columns)) > 1:
            raise InputError(
                f"Line {first} of {file} opens a quote that swallows the rows up to line {last}. "
                'Check its quotes: a cell that starts with " must end with one, and a " within it is doubled.'
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {first} of {file} has more cells than the header. "
                "Put a value that holds the separator in quotes."
            )
        if any(cells) and cells != header:  # joined files repeat their header
            yield f"Line {first}", cells + [""] * (len(header) - len(cells))


def _csv_rows(file: Path, lines: list[str], separator: str, strict: bool) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, reader.line_num, [cell.strip().strip("\ufeff\0") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {line} of {file} is not valid CSV ({error}). Check its quotes.") from None


def _lines_with_images(
    file: Path, lines: list[str], separator: str, numbers: range, columns: dict[str, int]
) -> list[int]:
    """Those of the lines that would be rows of their own, were it not for quotes."""

    def is_row(line: str) -> bool:
        cells = [cell.strip().strip('"') for cell in line.split(separator)]
        is_filled = sum(map(bool, cells)) > 1 and len(cells) > max(columns.values())
        return is_filled and any(is_image(file.parent, cell) for cell in cells[columns["path"] :])

    return [number for number in numbers if is_row(lines[number - 1])]
