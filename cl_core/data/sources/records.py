"""Reads the rows of a CSV, TSV or JSON Lines file that lists images, as people and their tools save it."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from cl_core.data.indexing.columns import HEADINGS, find_column, plain_heading
from cl_core.data.indexing.walking import is_image
from cl_core.data.sources.finding import FileFinder, NotAManifest
from cl_core.data.sources.headerless import Row, path_position, roles_by_position, split_at_spaces
from cl_core.data.sources.one_hot import class_columns, labels_of
from cl_core.data.sources.parquet import rows_of
from cl_core.data.text import GUESSED_ENCODING, decode_text
from cl_core.errors import InputError

_SEPARATORS = ",\t;|"
_MOST_TITLE_ROWS = 20
_ID_HEADINGS = ("imagename", "imageid", "imgname", "imgid", "fileid", "fname", "photo", "picture", "id", "name")
"""Where no heading says `path` or the like, the first of these that the header has."""
_APOSTROPHE = re.compile(r"^'(?='* *[-=+@])")
"""It keeps a spreadsheet from running a cell as a formula, and `predict` writes it."""


class Unlabelled(NotAManifest):
    """A file has no column of labels, or none of paths."""


@dataclass(frozen=True)
class Records:
    header: list[str]
    columns: dict[str, int]
    """The position of each role in the header."""
    rows: list[Row]
    titles: list[str] = field(default_factory=list)
    """The places of the rows above the header."""
    notes: list[str] = field(default_factory=list)
    has_header: bool = True


def read_records(file: Path, label_column: str | None, finder: FileFinder) -> Records:
    """With None, no labels are looked for. Otherwise only a list without a header may lack them."""
    records = _read(file, label_column, finder)
    if label_column == "auto":
        records = _with_one_hot_labels(file, records)
    if label_column and records.rows and records.has_header and "label" not in records.columns:
        raise Unlabelled(_describe_no_columns(file, label_column, f"It has {', '.join(records.header[:20])}"))
    return records


def _with_one_hot_labels(file: Path, records: Records) -> Records:
    header, rows, path = records.header, records.rows, records.columns["path"]
    candidates = [at for at, heading in enumerate(header) if heading and at != path]
    if not (classes := class_columns(rows, candidates, records.columns.get("label"))):
        return records
    names = header if records.has_header else [str(at - classes[0]) for at in range(len(header))]
    kept = [at for at in range(len(header)) if at not in classes]
    columns = {role: kept.index(at) for role, at in records.columns.items() if at in kept} | {"label": len(kept)}
    labelled = zip(rows, labels_of(file, names, rows, classes), strict=True)
    rows = [(place, [*(cells[at] for at in kept), label]) for (place, cells), label in labelled]
    return replace(records, header=[*(header[at] for at in kept), "label"], columns=columns, rows=rows)


def _read(file: Path, label_column: str | None, finder: FileFinder) -> Records:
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
        records = _from_csv(file, lines, label_column, finder)
    if encoding == GUESSED_ENCODING:
        records.notes.append(f"{file} is not UTF-8, so it was read as Windows-1252.")
    return records


def _find_roles(header: list[str], file: Path, label_column: str | None) -> dict[str, int]:
    """Empty unless one of the columns holds paths or ids."""
    wanted = dict.fromkeys(HEADINGS, "auto") | {"label": label_column}
    found = {role: find_column(header, role, file, name) for role, name in wanted.items() if name}
    if found["path"] is None:
        plain = [None if at in found.values() else plain_heading(heading) for at, heading in enumerate(header)]
        found["path"] = next((plain.index(heading) for heading in _ID_HEADINGS if heading in plain), None)
    return {} if found["path"] is None else {role: at for role, at in found.items() if at is not None}


def _describe_no_columns(file: Path, label_column: str | None, found: str) -> str:
    if label_column is None:
        return f"{file} has no column of paths. {found}. Name one path, or start each line with one."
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


def _from_objects(file: Path, objects: list[tuple[str, dict[str, Any]]], label_column: str | None) -> Records:
    header = list(dict.fromkeys(key for _, row in objects for key in row))
    if not (columns := _find_roles(header, file, label_column)):
        raise Unlabelled(_describe_no_columns(file, label_column, f"Its keys are {', '.join(header[:20])}"))

    def cell(place: str, value: Any, position: int) -> str:
        if not isinstance(value, list | dict):
            return "" if value is None or value != value else str(value).strip()  # NaN is not equal to itself
        if position in columns.values():
            raise InputError(f"{place} of {file} has several values for {header[position]}. Give each image one.")
        return ""

    rows = [(place, [cell(place, row.get(key), at) for at, key in enumerate(header)]) for place, row in objects]
    return Records(header, columns, rows)


def _from_csv(file: Path, lines: list[str], label_column: str | None, finder: FileFinder) -> Records:
    headers = []
    for header in _headers(file, lines, label_column):
        if "label" in header.columns and plain_heading(header.cells[header.columns["path"]]) not in _ID_HEADINGS:
            return _below(header, file, lines)
        headers.append(header)
    if records := _without_header(file, lines, label_column, finder):
        return records
    if headers:
        return _below(max(headers, key=lambda one: ("label" in one.columns, sum(map(bool, one.cells)))), file, lines)
    start = next((line.strip() for line in lines if line.strip()), "")
    raise Unlabelled(_describe_no_columns(file, label_column, f"It starts with {start[:100]!r}"))


class _Header(NamedTuple):
    separator: str
    above: list[tuple[int, int, list[str]]]
    lines: tuple[int, int]
    cells: list[str]
    columns: dict[str, int]


def _headers(file: Path, lines: list[str], label_column: str | None) -> Iterator[_Header]:
    """The rows that name a column of paths. Any title has spaces, so they separate only a first line with labels."""
    for separator in f"{_SEPARATORS} ":
        top = list(itertools.islice(_csv_rows(file, lines, separator, False), _MOST_TITLE_ROWS))
        for position, (first, last, cells) in enumerate(top):
            if separator == " " and (position or not any(plain_heading(cell) in HEADINGS["label"] for cell in cells)):
                break
            if columns := _find_roles(cells, file, label_column):
                yield _Header(separator, top[:position], (first, last), cells, columns)


def _below(header: _Header, file: Path, lines: list[str]) -> Records:
    separator, above, (first, last), cells, columns = header
    if listed := _lines_with_images(file, lines, separator, range(1, last + 1), columns):
        raise InputError(
            f"Line {listed[0]} of {file} lists an image, but the header on line {first} has not ended "
            "before it. Put the header first, and check its quotes."
        )
    rows = list(_csv_body(file, lines, separator, cells, columns, len(above) + 1))
    return Records(cells, columns, rows, [f"line {line}" for line, _, title in above if any(title)])


def _without_header(file: Path, lines: list[str], label_column: str | None, finder: FileFinder) -> Records | None:
    """Only if the first row lists an image. A header that is not understood must not be taken for a title."""
    for separator in f"{_SEPARATORS} ":
        titles = []
        if separator == " ":
            rows = list(split_at_spaces(lines))
        else:
            rows = [
                (f"Line {line}", cells) for line, _, cells in _csv_rows(file, lines, separator, False) if any(cells)
            ]
            is_title = [
                sum(map(bool, cells)) == 1 and not is_image(file.parent, cells[0])
                for _, cells in rows[:_MOST_TITLE_ROWS]
            ]
            titles = [place.lower() for place, _ in rows[: [*is_title, False].index(False)]]
            rows = rows[len(titles) :]
        if not rows or (separator != " " and len(rows[0][1]) < 2):
            continue
        if (path := path_position(rows[0][1], finder.knows)) is not None:
            width = max(len(cells) for _, cells in rows)
            rows = [(place, cells + [""] * (width - len(cells))) for place, cells in rows]
            header = [f"column {at + 1}" if any(cells[at] for _, cells in rows) else "" for at in range(width)]
            return Records(header, roles_by_position(file, rows, path, label_column), rows, titles, has_header=False)
    return None


def _csv_body(
    file: Path, lines: list[str], separator: str, header: list[str], columns: dict[str, int], skipped: int
) -> Iterator[Row]:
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
            yield line, reader.line_num, [_APOSTROPHE.sub("", cell.strip().strip("\ufeff\0")) for cell in cells]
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
