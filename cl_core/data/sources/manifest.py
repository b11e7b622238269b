"""A CSV or TSV file with a row for each image: its path and label, and perhaps its split, domain and task."""

import csv
import io
import itertools
import os
import posixpath
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from cl_core.data.sources.columns import HEADINGS, SPLITS, find_column, tabulate
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable
from cl_core.data.text import GUESSED_ENCODING, composed, decode_text
from cl_core.errors import InputError

_SEPARATORS = ",\t;|"
_MOST_TITLE_ROWS = 20


def read_manifest(file: Path, label_column: str = "auto") -> ImageTable:
    try:
        text, encoding = decode_text(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    rows, header, columns = _from_header(file, text, label_column)
    finder = _FileFinder(file.parent)
    records = []
    for line, cells in rows:
        if any(cells) and cells != header:  # joined files repeat their header
            record = _record(cells, len(header), columns, f"Line {line} of {file}")
            records.append((finder.find(record.pop("path")), *map(sys.intern, record.values())))
    if not records:
        raise InputError(f"{file} has a header, but lists no images.")
    if not finder.found_any:
        raise InputError(
            f"None of the images that {file} lists exists, such as {file.parent / records[0][0]}. "
            "Paths are absolute, or start at the manifest's folder."
        )
    records.sort(key=lambda record: (composed(record[0]), record))
    texts = dict(zip(columns, zip(*records, strict=True), strict=True))
    guessed = [f"{file} is not UTF-8, so it was read as Windows-1252."] if encoding == GUESSED_ENCODING else []
    return tabulate(
        file,
        FileStore(file.parent, texts["path"]),
        texts["path"],
        texts["label"],
        *map(texts.get, ("split", "domain", "task")),
        layout=f"a manifest with {', '.join(columns)}",
        notes=guessed,
    )


def _rows(file: Path, text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip().strip("\ufeff\0") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {line} of {file} is not valid CSV ({error}). Check its quotes.") from None


def _from_header(
    file: Path, text: str, label_column: str
) -> tuple[Iterator[tuple[int, list[str]]], list[str], dict[str, int]]:
    """The rows after the header, the header, and the position of each role in it."""
    text = text.rstrip("\x1a\0")
    for separator in _SEPARATORS:
        for skipped, (_, cells) in enumerate(itertools.islice(_rows(file, text, separator, False), _MOST_TITLE_ROWS)):
            found = {
                role: find_column(cells, role, file, label_column if role == "label" else "auto") for role in HEADINGS
            }
            columns = {role: position for role, position in found.items() if position is not None}
            if {"path", "label"} <= columns.keys():
                return itertools.islice(_rows(file, text, separator, True), skipped + 1, None), cells, columns
    label = "label" if label_column == "auto" else label_column
    raise InputError(
        f"{file} has no header row with the columns path and {label}. It starts with "
        f"{(text.strip().splitlines() or [''])[0][:100]!r}. Add or rename them, or set data.label_column."
    )


def _record(cells: list[str], width: int, columns: dict[str, int], where: str) -> dict[str, str]:
    if any(cells[width:]):
        raise InputError(f"{where} has more cells than the header. Put a value that holds the separator in quotes.")
    record = {role: cells[position] if position < len(cells) else "" for role, position in columns.items()}
    for role, value in record.items():
        if "\n" in value or "\r" in value:
            raise InputError(f"{where} has a line break in its {role}. Check its quotes.")
    for role, value in record.items():
        if not value:
            raise InputError(f"{where} has no {role}. Fill it in, or remove the row.")
    if "split" in record:
        if record["split"].lower() not in SPLITS:
            raise InputError(f"{where} has the split {record['split']!r}. Use train, test or val.")
        record["split"] = SPLITS[record["split"].lower()]
    with suppress(KeyError, ValueError):  # spreadsheets write task 2 as 2.0 or 2E+00
        if (number := float(record["task"])).is_integer():
            record["task"] = str(int(number))
    return record


class _FileFinder:
    """Finds files by paths that were written where `\\` separates folders and letter case does not count."""

    def __init__(self, folder: Path) -> None:
        self.found_any = False
        self._folder = os.fspath(folder)
        self._listing = cache(self._list)

    def find(self, written: str) -> str:
        path = posixpath.normpath(posixpath.expanduser(written.replace("\\", "/")))
        found = path if posixpath.lexists(posixpath.join(self._folder, path)) else self._respelled(path)
        self.found_any |= found is not None
        return found or path

    def _respelled(self, path: str) -> str | None:
        found = "/" if path.startswith("/") else ""
        for part in path.strip("/").split("/"):
            names = [part] if part == ".." else self._listing(found).get(composed(part).casefold(), [])
            if part not in names and len(names) != 1:
                return None
            found = posixpath.join(found, part if part in names else names[0])
        return found

    def _list(self, folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        try:
            for entry in Path(self._folder, folder).iterdir():
                names.setdefault(composed(entry.name).casefold(), []).append(entry.name)
        except OSError:
            return {}
        return names
