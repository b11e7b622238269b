"""Reads a manifest: a row for each image, with its path and label, and perhaps its split, domain and task."""

import posixpath
from contextlib import suppress
from pathlib import Path

from cl_core.data.indexing.split_names import pooled_splits_note
from cl_core.data.indexing.walking import is_image
from cl_core.data.sources.listing import is_manifest, listing_as_table, read_listing
from cl_core.data.sources.split_lists import SplitLists, find_split_lists, read_split_lists
from cl_core.data.table import ImageTable

__all__ = ["images_listed_in", "is_manifest", "read_manifest"]


def images_listed_in(file: Path) -> list[Path]:
    """A manifest's images in the order of its rows, each once. It needs no labels."""
    return [file.parent / path for path in dict.fromkeys(read_listing(file.absolute(), None).texts["path"])]


def read_manifest(file: Path, label_column: str = "auto") -> ImageTable:
    """A training list without a header brings the other splits' lists with it."""
    listing, lists = read_listing(file, label_column), _lists_beside(file)
    layout = "a manifest"
    if lists and "split" not in listing.texts:
        if listing.has_header:
            listing.notes.append(f"{file} is read without {' and '.join(list(lists)[1:])}. Name their folder for all.")
        else:
            listing, layout = read_split_lists(file.parent, lists, label_column), ", ".join(lists)
    paths = listing.texts["path"]
    if "split" not in listing.texts:
        places = {tuple(path.split("/")[:-1]) for path in paths}
        labels = set(listing.texts["label"])
        listing.notes.extend(pooled_splits_note(file, {tuple(p for p in place if p not in labels) for place in places}))
    if unlisted := _unlisted_neighbours(file.parent, paths):
        listing.passed_over["beside the listed images, but not listed"] = unlisted
    return listing_as_table(listing, file, file.parent, f"{layout} with {', '.join(listing.texts)}")


def _lists_beside(file: Path) -> SplitLists:
    """The set in which the file is the training list, if there is one."""
    sets = find_split_lists(entry.name for entry in file.parent.glob("[!.]*"))
    return next((lists for lists in sets if lists.get(file.name) == "train"), {})


def _unlisted_neighbours(root: Path, paths: list[str]) -> list[str]:
    """Other images in the listed ones' folders. The manifest's own folder may be far too large to search."""
    listed, found = set(paths), []
    for folder in sorted({posixpath.dirname(path) for path in paths}):
        with suppress(OSError, ValueError):
            beside = (posixpath.join(folder, entry.name) for entry in (root / folder).glob("[!.]*"))
            found += sorted(path for path in beside if path not in listed and is_image(root, path))
    return found
