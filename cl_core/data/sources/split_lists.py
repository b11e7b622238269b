"""Finds and reads a list of images for each split: `train.txt` and `test.txt`, or `train/labels.csv` and so on."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cl_core.data.indexing.split_names import other_words, split_mentioned
from cl_core.data.indexing.walking import Tree
from cl_core.data.sources.listing import Listing, is_manifest, joined, read_listing
from cl_core.data.sources.records import Unlabelled

_MOST_LEVELS = 3
SplitLists = dict[str, str]
"""Each list's split, by its path. The training list comes first."""


def find_split_lists(paths: Iterable[str]) -> list[SplitLists]:
    """The sets of tables whose paths differ only in the split, with one for training and at most one for each other."""
    groups: dict[object, SplitLists] = defaultdict(dict)
    for path in paths:
        if path.count("/") < _MOST_LEVELS and is_manifest(Path(path)):
            stem, _, extension = path.lower().rpartition(".")
            parts = path[: len(stem)].split("/")
            for at in range(len(parts))[:-3:-1]:  # the file's name, or else its folder's
                if split := split_mentioned(parts[at]):
                    groups[*parts[:at], other_words(parts[at]), *parts[at + 1 :], extension][path] = split
                    break
    found = []
    for group in groups.values():
        lists = sorted(group, key=lambda path: (group[path] != "train", path))
        if sum(split == "train" for split in group.values()) > 1:  # trainval.txt repeats train.txt and val.txt
            lists = [path for path in lists if "val" not in Path(path).stem.lower() or group[path] != "train"]
        splits = [group[path] for path in lists]
        if len(set(splits)) == len(splits) > 1 and splits[0] == "train":
            found.append({path: group[path] for path in lists})
    return found


def read_split_lists(root: Path, lists: SplitLists, label_column: str, tree: Tree | None = None) -> Listing:
    """A test list without labels, as competitions have, is left out."""
    listings, notes = {}, []
    for path, split in lists.items():
        try:
            listings[path] = listing = read_listing(root / path, label_column, tree=tree)
        except Unlabelled:
            if split == "train":
                raise
            notes.append(f"left out {root / path}, which gives no labels.")
        else:
            listing.texts.setdefault("split", [split] * len(listing.texts["path"]))
    listing = joined(root, listings)
    listing.notes.extend(notes)
    return listing
