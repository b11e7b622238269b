"""Checks the rows of a manifest, and joins those of several."""

import posixpath
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.labels import SPREADSHEET_ERROR, require_single_labels, unify_spellings, visible
from cl_core.data.indexing.split_names import split_named, unread_splits_note
from cl_core.data.indexing.walking import Tree
from cl_core.data.sources.finding import FileFinder, NotAManifest
from cl_core.data.sources.records import Records, Unlabelled, read_records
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
    has_header: bool = True


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".tab", ".txt", ".jsonl") and not path.is_dir()


def read_listing(
    file: Path, label_column: str | None, *, allow_unlabelled: bool = False, tree: Tree | None = None
) -> Listing:
    """Read and check a manifest's rows, without labels if `label_column` is None. Paths start at its folder."""
    finder = FileFinder(file, tree)
    records = read_records(file, label_column, finder)
    if not records.rows:
        raise NotAManifest(f"{file} has a header, but lists no images.")
    texts: dict[str, list[Any]] = {role: [] for role in records.columns if label_column or role in ("path", "split")}
    for place, cells in records.rows:
        for role, values in texts.items():
            cell = cells[records.columns[role]]
            if label_column is None and role == "split":
                values.append(split_named(cell) or "")
            elif role == "label" and allow_unlabelled and not visible(cell):
                values.append(None)
            else:
                values.append(sys.intern(_checked(cell, role, f"{place} of {file}")))
    texts["path"] = finder.find_all(texts["path"], texts.get("split"))
    if label_column:
        texts["label"] = texts.get("label") or _classes_by_folder(file, texts["path"])
        require_single_labels(texts["label"], texts["path"], lambda row: f"{records.rows[row][0]} of {file}")
        _require_one_label_an_image(file, records, texts)
    unused = [at for at in range(len(records.header)) if at not in records.columns.values()]
    values_of = {at: {cells[at] for _, cells in records.rows} for at in unused}
    headings = {
        at: records.header[at] or f"column {at + 1}" for at in unused if records.header[at] or any(values_of[at])
    }
    notes = list(records.notes)
    for at, heading in headings.items() if "split" not in texts else ():
        notes += unread_splits_note(file, heading, values_of[at])
    passed_over = {"columns that are not read": list(headings.values()), "above the header": records.titles}
    return Listing(texts, notes, {reason: names for reason, names in passed_over.items() if names}, records.has_header)


def joined(root: Path, listings: dict[str, Listing]) -> Listing:
    """One listing from those of these files within `root`. Its paths start there."""
    first, *_ = listings
    whole = Listing({role: [] for role in listings[first].texts}, [], {}, listings[first].has_header)
    listed_in: dict[str, str] = {}
    for file, listing in listings.items():
        if differing := listing.texts.keys() ^ whole.texts.keys():
            raise InputError(f"Only one of {root / file} and {first} has a {min(differing)}. Make them agree.")
        paths = [posixpath.normpath(posixpath.join(posixpath.dirname(file), path)) for path in listing.texts["path"]]
        paths = [path.removeprefix(f"{root}/") for path in paths]
        if twice := next((path for path in paths if listed_in.setdefault(path, file) != file), None):
            raise InputError(f"{root / file} and {listed_in[twice]} both list {twice}. Keep one of them.")
        for role, values in (listing.texts | {"path": paths}).items():
            whole.texts[role] += values
        whole.notes.extend(listing.notes)
        for reason, names in listing.passed_over.items():
            whole.passed_over[reason] = list(dict.fromkeys([*whole.passed_over.get(reason, ()), *names]))
    return whole


def listing_as_table(listing: Listing, origin: object, folder: Path, layout: str) -> ImageTable:
    """The table, in an order that does not depend on that of the rows."""
    texts, notes = dict(listing.texts), list(listing.notes)
    if not listing.has_header:
        texts["label"] = _numbers_named(texts["label"], texts["path"])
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


def _folders(paths: list[str]) -> list[str]:
    return [posixpath.basename(posixpath.dirname(path)) for path in paths]


def _classes_by_folder(file: Path, paths: list[str]) -> list[str]:
    folders = _folders(paths)
    if len(set(folders)) < 2 or not all(folders):
        raise Unlabelled(f"{file} lists images without labels or class folders. Write a label after each path.")
    return folders


def _numbers_named(labels: list[Any], paths: list[str]) -> list[Any]:
    """A list's numbers take the names of the class folders, if each number has its own."""
    folders = _folders(paths)
    pairs = set(zip(labels, folders, strict=True))
    are_numbers = all(label and label.isdecimal() and folder and not folder.isdecimal() for label, folder in pairs)
    return folders if are_numbers and 1 < len(pairs) == len(set(labels)) == len(set(folders)) else labels


def _require_one_label_an_image(file: Path, records: Records, texts: dict[str, list[Any]]) -> None:
    labels, first_row = unify_spellings(texts["label"], "label", file)[0], dict[str, int]()
    for row, path in enumerate(texts["path"]):
        if labels[row] and labels[first := first_row.setdefault(path, row)] != labels[row]:
            raise InputError(
                f"{records.rows[row][0]} of {file} gives {path} the label {labels[row]!r}, and "
                f"{records.rows[first][0].lower()} gives it {labels[first]!r}. Give each image one label."
            )
