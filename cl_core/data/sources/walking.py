"""Lists a folder's files in one fixed order, without the litter of operating systems and editors."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from cl_core.data.decoding import EXTENSIONS
from cl_core.data.text import composed
from cl_core.errors import InputError

_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "thumbs.db", "desktop.ini"}
_MOST_LEVELS = 32


@dataclass(frozen=True)
class Tree:
    """Paths are relative to the root, with `/` between their parts."""

    root: Path
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)


def walk(root: Path) -> Tree:
    tree = Tree(root)
    _descend(tree, "", ())
    for paths in (tree.images, tree.other_files, tree.folders):
        paths.sort(key=composed)
    return tree


def _descend(tree: Tree, prefix: str, above: tuple[tuple[int, int], ...]) -> None:
    folder = tree.root / prefix
    if len(above) > _MOST_LEVELS:
        raise InputError(f"{folder} lies more than {_MOST_LEVELS} folders deep. Name a folder nearer the images.")
    try:
        status = folder.stat()
        if (identity := (status.st_dev, status.st_ino)) in above:  # a link back to a folder on the way here
            return
        with os.scandir(folder) as listing:
            names = [entry for entry in listing if entry.name[0] != "." and entry.name.lower() not in _LITTER]
            entries = [(entry.name, _is_folder(entry)) for entry in names]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    if prefix:
        tree.folders.append(prefix[:-1])
    for name, is_folder in entries:
        if is_folder:
            _descend(tree, f"{prefix}{name}/", (*above, identity))
        else:
            (tree.images if name.lower().endswith(EXTENSIONS) else tree.other_files).append(prefix + name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False
