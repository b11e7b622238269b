"""Finds the files that a manifest means by its paths or ids."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from cl_core.data.decoding import EXTENSIONS
from cl_core.data.indexing.split_names import split_in_path
from cl_core.data.indexing.walking import Tree, walk
from cl_core.data.text import composed
from cl_core.errors import InputError

_BESIDE_THE_IMAGES = ("annotations", "labels", "lists", "meta", "metadata", "splits")
"""The folders of manifests that look for their images one level up."""


class NotAManifest(InputError):
    """A file has no columns of paths and labels, or does not tell which images it lists."""


class FileFinder:
    """One way of reading holds for all rows, so that a missing file is never replaced by a namesake."""

    def __init__(self, manifest: Path, tree: Tree | None = None) -> None:
        """`tree` is where to search, if it is not the manifest's folder."""
        self._manifest, self._folder, self._tree = manifest, os.fspath(manifest.parent), tree
        self._listing = cache(self._list)

    def find_all(self, written: Sequence[str], splits: Sequence[str] | None = None) -> list[str]:
        """Each path from the manifest's folder, or absolute. That of a missing file stays as it is."""
        paths = [_normalised(path) for path in written]
        found = [self._as_written(path) for path in paths]
        for start in (*self._manifest.parents[1:3], Path.cwd()):  # `predict` writes them from where it was run
            if not any(found):
                found = [file if posixpath.isfile(file := posixpath.join(start, path)) else None for path in paths]
        if not any(found):
            found = self._search(paths, splits)
        if not any(found):
            raise NotAManifest(
                f"None of the images that {self._manifest} lists exists, such as {self._manifest.parent / paths[0]}. "
                "Paths are absolute, or start at the manifest's folder or at one within it."
            )
        return [file or path for file, path in zip(found, paths, strict=True)]

    def knows(self, written: str) -> bool:
        """Whether a cell names an image."""
        return written.lower().endswith(EXTENSIONS) or bool(self._fits(_normalised(written)))

    def _as_written(self, path: str) -> str | None:
        """Letter case does not count where the path may have been written. An id may be a folder's name too."""
        found = path if posixpath.lexists(posixpath.join(self._folder, path)) else self._respelled(path)
        return None if not found or posixpath.isdir(posixpath.join(self._folder, found)) else found

    def _respelled(self, path: str) -> str | None:
        found = "/" if path.startswith("/") else ""
        for part in path.strip("/").split("/"):
            names = [part] if part == ".." else self._listing(found).get(_key(part), [])
            if part not in names and len(names) != 1:
                return None
            found = posixpath.join(found, part if part in names else names[0])
        return found

    def _list(self, folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        try:
            for entry in Path(self._folder, folder).iterdir():
                names.setdefault(_key(entry.name), []).append(entry.name)
        except (OSError, ValueError):
            return {}
        return names

    @cached_property
    def _root(self) -> Path:
        home = self._manifest.parent
        return self._tree.root if self._tree else home.parent if home.name.lower() in _BESIDE_THE_IMAGES else home

    @cached_property
    def _by_ending(self) -> dict[str, list[tuple[str, str]]]:
        """Each image under every ending of its path, with and without the extension: the folder before it, and it."""
        try:
            tree = self._tree or walk(self._root)
        except InputError:
            return {}
        up, index = "../" * len(self._manifest.parent.relative_to(self._root).parts), defaultdict(list)
        for path in tree.images:
            parts, file = path.split("/"), up + path
            for start in range(len(parts)):
                ending = _key("/".join(parts[start:]))
                for key in {ending, posixpath.splitext(ending)[0]}:
                    index[key].append(("/".join(parts[:start]), file))
        return dict(index)

    def _fits(self, path: str) -> list[tuple[str, str]]:
        key = _key(path)  # a data frame writes the id 7 as 7.0
        return self._by_ending.get(key) or self._by_ending.get(re.sub(r"^([0-9]+)\.0+$", r"\1", key), [])

    def _search(self, paths: list[str], splits: Sequence[str] | None) -> list[str | None]:
        if not splits or len(set(paths)) == len(paths):  # else each split numbers its images anew
            splits = [split_in_path(self._manifest.relative_to(self._root).as_posix()) or ""] * len(paths)
        rows = list(zip(paths, splits, strict=True))
        found = {split: self._choose([path for path, own in rows if own == split], split) for split in set(splits)}
        return [found[split].get(path) for path, split in rows]

    def _choose(self, paths: list[str], split: str) -> dict[str, str]:
        """Where names recur, the folder is the split's own, or has the most of them, or has no others."""
        fits = {path: self._fits(path) for path in paths}
        hits = Counter(folder for found in fits.values() for folder, _ in found)
        folders = {folder for folder in hits if split_in_path(folder) == split} or set(hits)
        if any(sum(folder in folders for folder, _ in found) > 1 for found in fits.values()):
            most = max(hits[folder] for folder in folders)
            folders = {folder for folder in folders if hits[folder] == most}
            contents = {pair for found in self._by_ending.values() for pair in found if pair[0] in folders}
            sizes = Counter(folder for folder, _ in contents)
            folders = {folder for folder in folders if sizes[folder] == most} or folders
        chosen: dict[str, str] = {}
        for path, found in fits.items():
            files = [file for folder, file in found if folder in folders]
            if len(files) > 1:
                raise NotAManifest(
                    f"{self._manifest} lists {path}, which may be {files[0]} or {files[1]}. Write the paths in full."
                )
            if files:
                chosen[path] = files[0]
        return chosen


def _normalised(written: str) -> str:
    return posixpath.normpath(posixpath.expanduser(written.replace("\\", "/")))


def _key(name: str) -> str:
    return composed(name).casefold().lstrip("/")
