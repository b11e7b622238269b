"""Lists a folder's files in one fixed order, and accounts for those that are not read."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from cl_core.data.decoding import EXTENSIONS, has_image_header
from cl_core.data.text import composed, counted, some
from cl_core.errors import InputError

UNDECODED_IMAGES = tuple(
    ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 .srw .x3f "  # noqa: SIM905
    ".dcm .dds .eps .exr .fits .hdr .ico .jxl .pcx .psd .svg .tga .xcf".split()
)
_DOCUMENT = re.compile(
    r"(\.(aae|bib|cfg|csv|docx?|html?|ini|ipynb|jsonl?|log|md|names|py|rst|sh|toml|tsv|txt|xlsx?|xml|xmp|ya?ml)"
    r"|(^|/)(authors|citation|copying|licen[cs]e|makefile|notice|readme)[^/]*)$",
    re.IGNORECASE,
)
"""Files that usually accompany images. Any other might be one, so passing it over earns a warning."""
_LITTER = re.compile(
    r"__macosx|__pycache__|@eadir|\$recycle\.bin|lost\+found|thumbs\.db|desktop\.ini"
    r"|\.(_.*|appledouble|cache|ds_store|dvc|git|hg|ipynb_checkpoints|svn|thumbnails|trash.*|venv)",
    re.IGNORECASE,
)
_DECIMAL = re.compile(r"\.[0-9]{1,3}(?![0-9])")
"""A folder such as `.308` or `.5 mm` is a class, and not hidden."""
_MOST_LEVELS = 32

_SYSTEM = "left by an operating system or a tool"
_HIDDEN = "hidden, and no images"
_LOOP = "links back to a folder above"
_DOCUMENTS = "not images"
_HIDDEN_IMAGES = "hidden images, or hidden folders that hold some"
_BROKEN = "broken links"
_OTHER_FORMATS = "in formats that are not read"
_WARNINGS = {
    _HIDDEN_IMAGES: "left out hidden images, in {names}. Remove the leading dot to have them read.",
    _BROKEN: "left out {count} whose link is broken: {names}.",
    _OTHER_FORMATS: "left out {count} in formats that are not read: {names}.",
}


@dataclass(frozen=True)
class Tree:
    """A folder's contents. Paths are relative to the root, with `/` between their parts."""

    root: Path
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """What is in none of those lists, by reason. A folder ends in `/`, and stands for all that it holds."""


def walk(root: Path) -> Tree:
    tree = Tree(root)
    _descend(tree, "", ())
    for paths in (tree.images, tree.other_files, tree.folders, *tree.skipped.values()):
        paths.sort(key=composed)
    return tree


def account_for(tree: Tree, read: Collection[str], why_not_read: str) -> tuple[list[str], dict[str, list[str]]]:
    """The warnings, and the paths by reason, for all that was not `read`. `why_not_read` is the reason for images."""
    read = set(read)
    passed_over = {why_not_read: [path for path in tree.images if path not in read]}
    passed_over |= {reason: list(paths) for reason, paths in sorted(tree.skipped.items())}
    for path in tree.other_files:
        if path not in read:
            exists = os.path.exists(tree.root / path)  # noqa: PTH110 (pathlib raises)
            reason = _BROKEN if not exists else _DOCUMENTS if _DOCUMENT.search(path) else _OTHER_FORMATS
            passed_over.setdefault(reason, []).append(path)
    notes = [
        warning.format(count=counted(len(paths), "file"), names=some(paths, 3))
        for reason, warning in _WARNINGS.items()
        if (paths := passed_over.get(reason))
    ]
    if images := passed_over[why_not_read]:
        notes.insert(0, f"left out {counted(len(images), 'image')} {why_not_read}: {some(images, 3)}.")
    return notes, {reason: paths for reason, paths in passed_over.items() if paths}


def is_image(folder: str | Path, name: str) -> bool:
    """Judge by the extension or, without one, by the content."""
    if "." in name.rpartition("/")[2]:
        return name.lower().endswith(EXTENSIONS)
    path = Path(folder, name)
    return os.path.isfile(path) and has_image_header(path)  # noqa: PTH113 (pathlib raises)


def _descend(tree: Tree, prefix: str, above: tuple[tuple[int, int], ...]) -> None:
    folder = tree.root / prefix
    if len(above) > _MOST_LEVELS:
        raise InputError(f"{folder} lies more than {_MOST_LEVELS} folders deep. Name a folder nearer the images.")
    try:
        status = folder.stat()
        if (identity := (status.st_dev, status.st_ino)) in above:
            tree.skipped.setdefault(_LOOP, []).append(prefix)
            return
        with os.scandir(folder) as listing:
            entries = [(entry.name, _is_folder(entry)) for entry in listing]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    if prefix:
        tree.folders.append(prefix[:-1])
    for name, is_folder in entries:
        path = f"{prefix}{name}/" if is_folder else prefix + name
        if reason := _why_skipped(folder, name, is_folder):
            tree.skipped.setdefault(reason, []).append(path)
        elif is_folder:
            _descend(tree, path, (*above, identity))
        else:
            (tree.images if is_image(folder, name) else tree.other_files).append(path)


def _why_skipped(folder: Path, name: str, is_folder: bool) -> str | None:
    if _LITTER.fullmatch(name):
        return _SYSTEM
    if name[0] != "." or (is_folder and _DECIMAL.match(name)):
        return None
    files = ((home, file) for home, _, held in os.walk(folder / name) for file in held)
    has_images = any(is_image(*file) for file in files) if is_folder else is_image(folder, name)
    return _HIDDEN_IMAGES if has_images else _HIDDEN


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False
