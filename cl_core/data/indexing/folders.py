"""Reads a folder for each class, perhaps within folders for splits and domains."""

from collections import Counter
from collections.abc import Collection

from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.split_names import Parts, pooled_splits_note, split_level, split_mentioned
from cl_core.data.indexing.walking import Tree, account_for
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable
from cl_core.data.text import composed, natural_order
from cl_core.errors import InputError

_ROLES = ("split", "domain", "class")


def read_folders(tree: Tree, pattern: str = "auto") -> ImageTable:
    parts = {folder: tuple(folder.split("/")) if folder else () for folder in map(_folder_of, tree.images)}
    if not any(parts.values()):
        raise InputError(_describe_no_classes(tree))
    levels = _guess_levels(tree, set(parts.values()) - {()}) if pattern == "auto" else _stated_levels(pattern)
    depth = max(levels.index(role) for role in _ROLES if role in levels) + 1
    paths = [path for path in tree.images if len(parts[_folder_of(path)]) >= depth]
    if not paths:
        raise InputError(f"data.folders is {pattern!r}, but no image of {tree.root} lies {depth} folders deep.")
    places = [parts[_folder_of(path)] for path in paths]
    texts = {role: [place[levels.index(role)] for place in places] for role in _ROLES if role in levels}
    if unknown := sorted(name for name in set(texts.get("split", ())) if not split_mentioned(name)):
        raise InputError(f"{tree.root} has {unknown[0]!r} among its splits. Name it train, test or val, or move it.")
    splits = [str(split_mentioned(name)) for name in texts["split"]] if "split" in texts else None
    notes, passed_over = account_for(tree, paths, "outside the class folders")
    if pattern == "auto" and len(set(splits or ())) < 2:
        notes += pooled_splits_note(tree.root, set(places), levels.index("class"))
    return tabulate(
        tree.root,
        FileStore(tree.root, paths),
        paths,
        texts["class"],
        splits,
        texts.get("domain"),
        layout=f"folders {'/'.join(levels)}",
        classes=_class_folders(tree, levels.index("class"), set(places)),
        notes=notes,
        passed_over=passed_over,
    )


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def _stated_levels(pattern: str) -> list[str]:
    levels = [level.strip() for level in pattern.lower().replace("\\", "/").strip("/").split("/")]
    roles = [level for level in levels if level != "*"]
    if "class" not in roles or len(set(roles)) < len(roles) or set(roles) - set(_ROLES):
        raise InputError(
            f"data.folders is {pattern!r}, but it should name the levels of folders, such as split/domain/class: "
            "class once, split and domain at most once, and * for a level that means nothing."
        )
    return levels


def _guess_levels(tree: Tree, places: set[Parts]) -> list[str]:
    """What each level means, where the folders that hold images leave only one likely reading."""
    split_at = split_level(tree.root, places)
    if split_at is not None and (deeper := {place for place in places if len(place) > split_at + 1}):
        places = deeper  # images directly in a split's folder have no label
    shallow, deep = min(sorted(places), key=len), max(sorted(places), key=len)
    if len(shallow) != len(deep):
        raise InputError(
            f"{tree.root} has images at different depths, in {'/'.join(shallow)} and in {'/'.join(deep)}. Say which "
            "level names the class, such as data.folders=class or data.folders=split/domain/class."
        )
    others = [level for level in range(len(deep)) if level != split_at]
    if not others:
        raise InputError(_describe_no_classes(tree))
    varying = [level for level in others if len({place[level] for place in places}) > 1] or others[-1:]
    if len(varying) > 2 or (len(varying) == 2 and not _share_names(places, *varying)):
        raise InputError(
            f"It is not clear which folder in {tree.root.joinpath(*deep)} names the class. Say so with data.folders, "
            "such as data.folders=class, */class or split/domain/class."
        )
    roles = {split_at: "split", varying[0]: "domain"} | {varying[-1]: "class"}
    return [roles.get(level, "*") for level in range(len(deep))]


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
