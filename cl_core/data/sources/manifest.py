"""Reads a manifest: a row for each image, with its path and label, and perhaps its split, domain and task."""

import os
import posixpath
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.labels import SPREADSHEET_ERROR, unify_spellings, visible
from cl_core.data.indexing.split_names import pooled_splits_note, split_named, unread_splits_note
from cl_core.data.indexing.walking import is_image
from cl_core.data.sources.records import NotAManifest, read_records
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable
from cl_core.data.text import composed
from cl_core.errors import InputError


@dataclass(frozen=True)
class Listing:
    """What one or more manifests say."""

    texts: dict[str, list[Any]]
    """A value for each image, by role."""
    notes: list[str]
    passed_over: dict[str, list[str]]


def read_manifest(file: Path, label_column: str = "auto") -> ImageTable:
    listing = read_listing(file, label_column)
    paths = listing.texts["path"]
    if "split" not in listing.texts:
        places = {tuple(path.split("/")[:-1]) for path in paths}
        labels = set(listing.texts["label"])
        listing.notes.extend(pooled_splits_note(file, {tuple(p for p in place if p not in labels) for place in places}))
    if unlisted := _unlisted_neighbours(file.parent, paths):
        listing.passed_over["beside the listed images, but not listed"] = unlisted
    return listing_as_table(listing, file, file.parent, f"a manifest with {', '.join(listing.texts)}")


def read_listing(file: Path, label_column: str, *, allow_unlabelled: bool = False) -> Listing:
    """Read and check a manifest's rows. Paths stay relative to its folder."""
    records, finder = read_records(file, label_column), _FileFinder(file.parent)
    texts: dict[str, list[Any]] = {role: [] for role in records.columns}
    unused = {at: set[str]() for at in range(len(records.header)) if at not in records.columns.values()}
    for place, cells in records.rows:
        for role, position in records.columns.items():
            if role == "label" and allow_unlabelled and not visible(cells[position]):
                texts[role].append(None)
            else:
                value = _checked(cells[position], role, f"{place} of {file}")
                texts[role].append(finder.find(value) if role == "path" else sys.intern(value))
        for position, values in unused.items():
            if len(values) < 10:  # enough to tell a column of splits
                values.add(cells[position])
    if not texts["path"]:
        raise NotAManifest(f"{file} has a header, but lists no images.")
    if not finder.found_any:
        raise NotAManifest(
            f"None of the images that {file} lists exists, such as {file.parent / texts['path'][0]}. "
            "Paths are absolute, or start at the manifest's folder."
        )
    headings = {at: records.header[at] or f"column {at + 1}" for at in unused if records.header[at] or any(unused[at])}
    notes = list(records.notes)
    for at, heading in headings.items() if "split" not in texts else ():
        notes += unread_splits_note(file, heading, unused[at])
    passed_over = {"columns that are not read": list(headings.values()), "above the header": records.titles}
    return Listing(texts, notes, {reason: names for reason, names in passed_over.items() if names})


def listing_as_table(listing: Listing, origin: object, folder: Path, layout: str) -> ImageTable:
    """The table, in an order that does not depend on that of the rows."""
    texts, notes = dict(listing.texts), list(listing.notes)
    for role in ("label", "domain", "task"):
        if role in texts:
            texts[role], found = unify_spellings(texts[role], role, origin)
            notes += found
    rows = sorted(zip(*texts.values(), strict=True), key=lambda row: (composed(row[0]), [text or "" for text in row]))
    columns = dict(zip(texts, zip(*rows, strict=True), strict=True))
    return tabulate(
        origin,
        FileStore(folder, columns["path"]),
        columns["path"],
        columns["label"],
        *map(columns.get, ("split", "domain", "task")),
        layout=layout,
        notes=notes,
        passed_over=listing.passed_over,
    )


def _checked(value: str, role: str, where: str) -> str:
    if "\n" in value or "\r" in value:
        raise InputError(f"{where} has a line break in its {role}. Check its quotes.")
    if not visible(value):
        raise InputError(f"{where} has no {role}. Fill it in, or remove the row.")
    if SPREADSHEET_ERROR.fullmatch(value):
        raise InputError(f"{where} has the spreadsheet error {value} as its {role}. Fill it in, or remove the row.")
    if role == "split":
        if not (split := split_named(value)):
            raise InputError(f"{where} has the split {value!r}. Use train, test or val.")
        return split
    with suppress(ValueError):  # spreadsheets write task 2 as 2.0 or 2E+00
        if role == "task" and (number := float(value)).is_integer():
            return str(int(number))
    return value


def _unlisted_neighbours(root: Path, paths: list[str]) -> list[str]:
    """Other images in the listed ones' folders. The manifest's own folder may be far too large to search."""
    listed, found = set(paths), []
    for folder in sorted({posixpath.dirname(path) for path in paths}):
        with suppress(OSError, ValueError):
            beside = (posixpath.join(folder, entry.name) for entry in (root / folder).glob("[!.]*"))
            found += sorted(path for path in beside if path not in listed and is_image(root, path))
    return found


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
        except (OSError, ValueError):
            return {}
        return names
