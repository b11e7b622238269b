"""Reads a folder of images by its class folders, by a list for each split, or by its `metadata.csv`."""

import posixpath
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cl_core.data.indexing.folders import read_folders
from cl_core.data.indexing.split_names import pooled_splits_note, split_level, split_mentioned
from cl_core.data.indexing.walking import Tree, account_for
from cl_core.data.sources.finding import NotAManifest
from cl_core.data.sources.listing import Listing, joined, listing_as_table, read_listing
from cl_core.data.sources.one_hot import SeveralLabels
from cl_core.data.sources.split_lists import find_split_lists, read_split_lists
from cl_core.data.table import SPARE, TEST, ImageTable
from cl_core.data.text import some
from cl_core.errors import InputError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
"""Hugging Face's imagefolder has the first three, and Roboflow's export the last."""
_MOST_OTHER_TABLES = 10


def metadata_files(tree: Tree) -> list[str]:
    return [path for path in tree.other_files if posixpath.basename(path).lower() in _METADATA]


def read_image_folder(tree: Tree, pattern: str, label_column: str) -> ImageTable:
    """The metadata decides the classes, unless `pattern` is stated or the class folders say the same."""
    if pattern != "auto":
        return read_folders(tree, pattern)
    listings, refusals = {}, list[NotAManifest]()
    for file in metadata_files(tree):
        try:
            listings[file] = read_listing(tree.root / file, label_column, allow_unlabelled=True)
        except NotAManifest as error:
            refusals.append(error)
    if not listings:
        return _without_metadata(tree, refusals, label_column)
    _refuse_several_labels(refusals)
    listed = _from_metadata(tree, listings, [str(refusal) for refusal in refusals])
    if label_column == "auto":
        with suppress(InputError):
            folders = read_folders(tree)
            if _group_alike(listed, folders):
                return _with_notes(folders, _describe_differences(tree, list(listings), listed, folders))
    return listed


def _refuse_several_labels(refusals: list[NotAManifest]) -> None:
    for refusal in refusals:
        if isinstance(refusal, SeveralLabels):
            raise refusal


def _without_metadata(tree: Tree, refusals: list[NotAManifest], label_column: str) -> ImageTable:
    if refusals and label_column != "auto":
        raise refusals[0]
    try:
        folders, problem = read_folders(tree), ""
    except InputError as error:
        folders, problem = None, str(error)
    has_classes = folders is not None and len(folders.class_names) > 1 and label_column == "auto"
    if not (folders and has_classes and (TEST in folders.splits or folders.domains)):
        listed = _from_split_lists(tree, label_column, refusals)
        if listed and (TEST in listed.splits or not has_classes):
            return listed
    if not has_classes:
        _refuse_several_labels(refusals)
    if not folders or label_column != "auto":
        raise InputError("\n".join(filter(None, [problem, *map(str, refusals[:1])])))
    notes = [f"the folders are taken as the classes. {refusal}" for refusal in refusals[:1]]
    with suppress(InputError):
        if (listed := _from_split_lists(tree, "auto", [])) and not _group_alike(listed, folders):
            notes.append(f"the folders are read, and not {listed.layout}, which differ in labels or splits.")
    tables = [p for p in tree.other_files if p.count("/") < 2 and p.lower().endswith((".csv", ".tsv", ".jsonl"))]
    for file in (tree.root / path for path in tables[:_MOST_OTHER_TABLES]):
        with suppress(InputError):
            listing = read_listing(file, "auto", allow_unlabelled=True, tree=tree)
            if not _group_alike(listing_as_table(listing, file, file.parent, ""), folders):
                notes.append(f"{file} and the folders differ in labels or splits. To use it, set data.source to it.")
    return _with_notes(folders, notes)


def _from_split_lists(tree: Tree, label_column: str, refusals: list[NotAManifest]) -> ImageTable | None:
    """None if there is not exactly one set of them. The reason, if there is one, is added to `refusals`."""
    found = {}
    for lists in find_split_lists(tree.other_files)[:_MOST_OTHER_TABLES]:
        try:
            found[tuple(lists)] = read_split_lists(tree.root, lists, label_column, tree)
        except NotAManifest as error:
            refusals.append(error)
    if len(found) > 1:
        names = some([files[0] for files in found], 3)
        refusals.insert(0, NotAManifest(f"{tree.root} has several sets of lists, with {names}. Keep one."))
    if len(found) != 1:
        return None
    ((files, listing),) = found.items()
    return _as_table(tree, list(files), listing, "that no list has")


def _from_metadata(tree: Tree, listings: dict[str, Listing], refusals: list[str]) -> ImageTable:
    listing = joined(tree.root, listings)
    listed_in = [file for file, own in listings.items() for _ in own.texts["path"]]
    listing.notes[:] = [*refusals, *listing.notes, *_split_by_folders(tree, listing.texts, listed_in)]
    return _as_table(tree, list(listings), listing, "that no metadata file lists")


def _as_table(tree: Tree, files: list[str], listing: Listing, why_not_read: str) -> ImageTable:
    left_out, passed_over = account_for(tree, [*listing.texts["path"], *files], why_not_read)
    listing = replace(listing, notes=listing.notes + left_out, passed_over=listing.passed_over | passed_over)
    origin = tree.root / files[0] if len(files) == 1 else f"{tree.root} ({some(files, 3)})"
    return listing_as_table(listing, origin, tree.root, f"{some(files, 3)} with {', '.join(listing.texts)}")


def _split_by_folders(tree: Tree, texts: dict[str, list[Any]], listed_in: list[str]) -> list[str]:
    """Add the splits that the images' folders name to `texts`, and return warnings."""
    places = [tuple(path.split("/")[:-1]) for path in texts["path"]]
    level = split_level(tree.root, set(places))
    splits = [split_mentioned(place[level]) if level is not None and len(place) > level else None for place in places]
    if len(set(splits)) < 2:
        return [] if "split" in texts else pooled_splits_note(tree.root, set(places))
    for path, file, split, stated in zip(
        texts["path"], listed_in, splits, texts.setdefault("split", splits), strict=True
    ):
        where = f"{tree.root / file} lists {path}"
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
