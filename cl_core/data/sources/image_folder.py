"""Reads a folder of images by its class folders, or by its `metadata.csv` as Hugging Face's imagefolder does."""

import posixpath
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cl_core.data.indexing.folders import read_folders
from cl_core.data.indexing.split_names import pooled_splits_note, split_level, split_mentioned
from cl_core.data.indexing.walking import Tree, account_for
from cl_core.data.sources.manifest import Listing, listing_as_table, read_listing
from cl_core.data.sources.records import NotAManifest
from cl_core.data.table import SPARE, ImageTable
from cl_core.data.text import some
from cl_core.errors import InputError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_MOST_OTHER_TABLES = 10


def metadata_files(tree: Tree) -> list[str]:
    return [path for path in tree.other_files if posixpath.basename(path).lower() in _METADATA]


def read_image_folder(tree: Tree, pattern: str, label_column: str) -> ImageTable:
    """The metadata decides the classes, unless `pattern` is stated or the class folders say the same."""
    if pattern != "auto":
        return read_folders(tree, pattern)
    listings, refusals = {}, []
    for file in metadata_files(tree):
        try:
            listings[file] = read_listing(tree.root / file, label_column, allow_unlabelled=True)
        except NotAManifest as error:
            refusals.append(str(error))
    if not listings:
        return _without_metadata(tree, refusals, label_column)
    listed = _from_metadata(tree, listings, refusals)
    if label_column == "auto":
        with suppress(InputError):
            folders = read_folders(tree)
            if _group_alike(listed, folders):
                return _with_notes(folders, _describe_differences(tree, list(listings), listed, folders))
    return listed


def _without_metadata(tree: Tree, refusals: list[str], label_column: str) -> ImageTable:
    if refusals and label_column != "auto":
        raise InputError(refusals[0])
    try:
        folders = read_folders(tree)
    except InputError as error:
        raise InputError("\n".join([str(error), *refusals[:1]])) from None
    notes = [f"the folders are taken as the classes. {refusal}" for refusal in refusals[:1]]
    tables = [p for p in tree.other_files if p.count("/") < 2 and p.lower().endswith((".csv", ".tsv", ".jsonl"))]
    for file in (tree.root / path for path in tables[:_MOST_OTHER_TABLES]):
        with suppress(InputError):
            listing = read_listing(file, "auto", allow_unlabelled=True)
            if not _group_alike(listing_as_table(listing, file, file.parent, ""), folders):
                notes.append(f"{file} and the folders differ in labels or splits. To use it, set data.source to it.")
    return _with_notes(folders, notes)


def _from_metadata(tree: Tree, listings: dict[str, Listing], refusals: list[str]) -> ImageTable:
    first, *_ = listings
    texts: dict[str, list[Any]] = {role: [] for role in listings[first].texts}
    notes, listed_in = list(refusals), dict[str, str]()
    passed_over: dict[str, list[str]] = {}
    for file, listing in listings.items():
        if differing := listing.texts.keys() ^ texts.keys():
            raise InputError(f"Only one of {tree.root / file} and {first} has a {min(differing)}. Make them agree.")
        paths = [posixpath.normpath(posixpath.join(posixpath.dirname(file), path)) for path in listing.texts["path"]]
        paths = [path.removeprefix(f"{tree.root}/") for path in paths]
        if twice := next((path for path in paths if listed_in.setdefault(path, file) != file), None):
            raise InputError(f"{tree.root / file} and {listed_in[twice]} both list {twice}. Keep one of them.")
        for role, values in (listing.texts | {"path": paths}).items():
            texts[role] += values
        notes += listing.notes
        for reason, names in listing.passed_over.items():
            passed_over[reason] = list(dict.fromkeys([*passed_over.get(reason, ()), *names]))
    notes += _split_by_folders(tree, texts, listed_in)
    left_out, files = account_for(tree, [*listed_in, *listings], "that no metadata file lists")
    origin = tree.root / first if len(listings) == 1 else f"{tree.root} ({some(list(listings), 3)})"
    layout = f"{some(list(listings), 3)} with {', '.join(texts)}"
    return listing_as_table(Listing(texts, notes + left_out, passed_over | files), origin, tree.root, layout)


def _split_by_folders(tree: Tree, texts: dict[str, list[Any]], listed_in: dict[str, str]) -> list[str]:
    """Add the splits that the images' folders name to `texts`, and return warnings."""
    places = [tuple(path.split("/")[:-1]) for path in texts["path"]]
    level = split_level(tree.root, set(places))
    splits = [split_mentioned(place[level]) if level is not None and len(place) > level else None for place in places]
    if len(set(splits)) < 2:
        return [] if "split" in texts else pooled_splits_note(tree.root, set(places))
    for path, split, stated in zip(texts["path"], splits, texts.setdefault("split", splits), strict=True):
        where = f"{tree.root / listed_in[path]} lists {path}"
        if not stated:
            raise InputError(f"{where}, which is in no split's folder. Move it into one, or add a split column.")
        if split not in (None, "train", stated):  # a split column may divide the training folder further
            raise InputError(f"{where} as {stated}, which its folder contradicts. Move it, or drop the split column.")
    return []


def _group_alike(listed: ImageTable, folders: ImageTable) -> bool:
    """Whether the folders hold every listed image, and put them into the same classes and splits."""
    row_of = {folders.images.where(row): row for row in range(len(folders.labels))}
    unlabelled = set(listed.spare.get("without a label", ()))
    rows = [(row, row_of.get(listed.images.where(row))) for row in range(len(listed.labels)) if row not in unlabelled]
    found = [(row, other) for row, other in rows if other is not None]
    classes = {(listed.labels[row], folders.labels[other]) for row, other in found}
    is_one_to_one = len(classes) == len({own for own, _ in classes}) == len({other for _, other in classes})
    has_splits = len(set(listed.splits.tolist()) - {SPARE}) > 1
    same_splits = not has_splits or all(listed.splits[row] == folders.splits[other] for row, other in found)
    is_telling = len(classes) > 1 or listed.class_names[0] in folders.class_names  # any one folder fits one label
    return len(found) == len(rows) and is_one_to_one and same_splits and is_telling


def _describe_differences(tree: Tree, files: list[str], listed: ImageTable, folders: ImageTable) -> list[str]:
    has_other_names = not all(name.isdecimal() or name in folders.class_names for name in listed.class_names)
    differences = {
        "names the classes differently": has_other_names,
        "labels only some of the images": len(listed.labels) < len(folders.labels) or "without a label" in listed.spare,
        "has a column of domains or tasks": listed.tasks or (listed.domains and not folders.domains),
    }
    if found := [difference for difference, holds in differences.items() if holds]:
        return [
            f"the class folders are read, since they group the images as {tree.root / files[0]} does, though it "
            f"{' and '.join(found)}. To read that file instead, name its column of labels in data.label_column."
        ]
    return []


def _with_notes(table: ImageTable, notes: list[str]) -> ImageTable:
    return replace(table, notes=[*table.notes, *notes])
