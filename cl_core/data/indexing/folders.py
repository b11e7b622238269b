"""Reads a folder for each class, perhaps within folders for splits and domains."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.split_names import (
    Parts,
    pooled_splits_note,
    says_nothing,
    split_level,
    split_mentioned,
    split_named,
)
from cl_core.data.indexing.walking import Tree, account_for
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable
from cl_core.data.text import composed, counted, natural_order, some
from cl_core.errors import InputError

_ROLES = ("split", "domain", "class")
_ANY = "**"


def read_folders(tree: Tree, pattern: str = "auto") -> ImageTable:
    parts = {folder: tuple(folder.split("/")) if folder else () for folder in map(_folder_of, tree.images)}
    if not any(parts.values()):
        raise InputError(_describe_no_classes(tree))
    levels = _guess_levels(tree, set(parts.values()) - {()}) if pattern == "auto" else _stated_levels(pattern)
    at = _positions(levels)
    depth = len(levels) - 1 if _ANY in levels else max(at.values()) + 1
    if not (used := {place for place in parts.values() if len(place) >= depth}):
        raise InputError(f"data.folders is {pattern!r}, but no image of {tree.root} lies {depth} folders deep.")
    if "split" in at and not (used := {place for place in used if split_mentioned(place[at["split"]])}):
        raise InputError(
            f"data.folders is {pattern!r}, but {tree.root} has no train, test or val folder at that level."
        )
    paths = [path for path in tree.images if parts[_folder_of(path)] in used]
    places = [parts[_folder_of(path)] for path in paths]
    splits = [str(split_mentioned(place[at["split"]])) for place in places] if "split" in at else None
    names = _class_names(used, at)
    beside = {
        place[: at["split"] + 1] for place in set(parts.values()) - used if at.get("split", -1) in range(len(place))
    }
    others = sorted("/".join(place) + "/" for place in beside if not split_mentioned(place[-1]))
    in_others = [path for path in tree.images if path.startswith(tuple(others))]
    notes, passed_over = account_for(tree, [*paths, *in_others], "outside the class folders")
    if others:
        notes.append(f"left out {counted(len(in_others), 'image')} in folders that are no split: {some(others)}.")
        passed_over["folders beside the splits"] = others
    if pattern == "auto" and len(set(splits or ())) < 2:
        notes += pooled_splits_note(tree.root, used, at["class"])
    if _ANY not in levels and len(set(map(len, used))) > 1:
        notes += _joined_folders_note(used, depth)
    return tabulate(
        tree.root,
        FileStore(tree.root, paths),
        paths,
        [names[place] for place in places],
        splits,
        [place[at["domain"]] for place in places] if "domain" in at else None,
        layout=f"folders {'/'.join(levels)}",
        classes=() if _ANY in levels else _class_folders(tree, at["class"], used),
        notes=notes,
        passed_over=passed_over,
    )


def _positions(levels: list[str]) -> dict[str, int]:
    """Each role's index into an image's folders. Those after `**` count from the end."""
    turn = levels.index(_ANY) if _ANY in levels else len(levels)
    return {role: at if at < turn else at - len(levels) for at, role in enumerate(levels) if role in _ROLES}


def _class_names(places: set[Parts], at: dict[str, int]) -> dict[Parts, str]:
    """Below `**`, namesakes within one split and domain are told apart by their parents: `Apple/Red`, `Pepper/Red`."""
    if (level := at["class"]) >= 0:
        return {place: place[level] for place in places}
    ways = {place: place[: len(place) + level + 1] for place in places}
    names = {place: way[-1:] for place, way in ways.items()}
    while True:
        holders = defaultdict(set)
        for place, name in names.items():
            holders[name, *(place[at[role]] for role in at if role != "class")].add(ways[place])
        if not (shared := {name for (name, *_), found in holders.items() if len(found) > 1}):
            return {place: "/".join(name) for place, name in names.items()}
        names = {place: ways[place][-len(name) - 1 :] if name in shared else name for place, name in names.items()}


def _joined_folders_note(places: set[Parts], depth: int) -> list[str]:
    subfolders = Counter(place[:depth] for place in places if len(place) > depth)
    if joined := sorted("/".join(folder) for folder, count in subfolders.items() if count > 1):
        return [
            f"the subfolders of {some(joined, 3)} are joined. If each is a class, put ** before class in data.folders."
        ]
    return []


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def _stated_levels(pattern: str) -> list[str]:
    levels = [level.strip() for level in pattern.lower().replace("\\", "/").strip("/").split("/")]
    roles = [level for level in levels if level != "*"]
    if "class" not in roles or len(set(roles)) < len(roles) or set(roles) - {*_ROLES, _ANY}:
        raise InputError(
            f"data.folders is {pattern!r}, but it should name the levels of folders, such as split/domain/class: "
            "class once, split and domain at most once, * for a level that means nothing, and ** once for any number."
        )
    return levels


def _guess_levels(tree: Tree, places: set[Parts]) -> list[str]:
    """What each level means, where the folders that hold images leave only one likely reading."""
    if len(set(map(len, places))) > 1 and all(len(place) > 1 and split_named(place[-1]) for place in places):
        return _class_holds_the_images(tree, {place[:-1] for place in places}, None, ["split"])
    split_at = split_level(tree.root, places)
    if split_at is not None:
        places = {place for place in places if len(place) <= split_at or split_mentioned(place[split_at])}
        places = {place for place in places if len(place) > split_at + 1} or places  # others have no label
    deep = max(sorted(places), key=len)
    if any(len(place) < len(deep) for place in places):
        return _class_holds_the_images(tree, places, split_at)
    others = [level for level in range(len(deep)) if level != split_at]
    if not others:
        raise InputError(_describe_no_classes(tree))
    varying = [level for level in others if len({place[level] for place in places}) > 1] or others[-1:]
    if len(varying) > 2 or (len(varying) == 2 and not _share_names(places, *varying)):
        if split_at is not None and _recur_in_every_split(places, split_at):
            return _class_holds_the_images(tree, places, split_at)
        raise InputError(
            f"It is not clear which folder in {tree.root.joinpath(*deep)} names the class. Say so with data.folders, "
            "such as data.folders=class, */class or split/domain/class."
        )
    roles = {split_at: "split", varying[0]: "domain"} | {varying[-1]: "class"}
    return [roles.get(level, "*") for level in range(len(deep))]


def _class_holds_the_images(
    tree: Tree, places: set[Parts], split_at: int | None, below: Sequence[str] = ()
) -> list[str]:
    """The levels of a hierarchy, unless its last folders look like parts of classes."""
    above = [] if split_at is None else ["*"] * split_at + ["split"]
    ways = {place[len(above) :] for place in places}
    parents = {way[:end] for way in ways for end in range(1, len(way))}
    holders = Counter(way[-1:] for way in ways)
    is_clear = (
        () not in ways
        and not ways & parents
        and not any(split_named(parent[-1]) for parent in parents)
        and 2 * sum(count > 1 for count in holders.values()) <= len(holders)
        and not any(len(way) > 1 and says_nothing(way[-1]) for way in ways)
    )
    if not is_clear:
        ordered = sorted(sorted(places), key=len)
        shallow, deep = "/".join(ordered[0]), "/".join(ordered[-1])
        raise InputError(
            f"{tree.root} has images at different depths, in {shallow} and in {deep}. Say which level names the "
            f"class, such as data.folders={'/'.join([*above, 'class'])}, or {'/'.join([*above, _ANY, 'class'])} "
            "for the folder that holds the images."
        )
    return [*above, _ANY, "class", *below]


def _recur_in_every_split(places: set[Parts], split_at: int) -> bool:
    """Whether the last folders are the same in training and in another split, as classes are and batches are not."""
    names = defaultdict(set)
    for place in places:
        names[split_mentioned(place[split_at])].add(place[-1])
    return split_at < len(min(places)) - 1 and names.pop("train", None) in names.values()


def _share_names(places: Collection[Parts], outer: int, inner: int) -> bool:
    """Whether most inner names recur in several outer folders, as classes do in domains and a class's parts do not."""
    pairs = {(place[outer], composed(place[inner])) for place in places}
    holders = Counter(name for _, name in pairs)
    return 2 * sum(count > 1 for count in holders.values()) > len(holders)


def _class_folders(tree: Tree, level: int, places: set[Parts]) -> list[str]:
    """The classes that have images, and the empty folders beside them."""
    parents = {place[:level] for place in places}
    folders = (tuple(folder.split("/")) for folder in tree.folders)
    return sorted({composed(parts[-1]) for parts in folders if parts[:-1] in parents}, key=natural_order)


def _describe_no_classes(tree: Tree) -> str:
    if manifests := [path for path in tree.other_files if path.lower().endswith((".csv", ".tsv", ".jsonl"))]:
        return f"{tree.root} has no class folders. If {manifests[0]} lists the images, set data.source to that file."
    found = "images, but no class folders" if tree.images else "no images in a format that is read, such as JPEG or PNG"
    left_out = "".join(f"\n  {note}" for note in account_for(tree, tree.images, "")[0])
    return f"{tree.root} has {found}. Put each class's images in a folder of its name.{left_out}"
