"""Tells generated files that users may edit, such as tables and recipes, from their edited versions."""

import hashlib
import itertools
import json
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from pydantic import RootModel

from orchestration.storage import upgrade
from orchestration.storage.documents import Damaged, read_document
from orchestration.storage.folder import Folder

CHECKSUMS = ".checksums.json"
"""By file: its checksum, and that of the version before, since a kill may fall between writing the two files."""
REPORT_LISTING = ".files.json"


def unchanged(folder: Folder) -> dict[str, bool]:
    """For each generated file that is still there, whether it is as it was written."""
    modified, found = folder.modified(), {}
    if REPORT_LISTING in modified:
        listed = _read(folder, REPORT_LISTING, list[str]) or []
        found = upgrade.unchanged_report_files(listed, modified[REPORT_LISTING], modified)
    for name, known in _recorded(folder).items():
        if name in modified:
            found[name] = _checksum(content := folder.read(name)) in known or not content
    return found


def with_checksums(folder: Folder, files: dict[str, bytes]) -> dict[str, bytes]:
    """The files, after the record of their checksums. Write them in this order."""
    recorded = {name: known for name, known in _recorded(folder).items() if folder.has(name)}
    for name, content in files.items():
        if (now := _checksum(content)) not in recorded.get(name, [])[:1]:
            before = {_checksum(folder.read(name))} & set(recorded[name]) if name in recorded else ()
            recorded[name] = [now, *before]
    return {CHECKSUMS: json.dumps(recorded, indent=1, sort_keys=True).encode()} | files


def write_generated(folder: Folder, files: dict[str, bytes]) -> None:
    for name, content in with_checksums(folder, files).items():
        folder.write(name, content)


def at_risk(folder: Folder, files: dict[str, bytes]) -> list[str]:
    """The existing files whose contents writing these would lose, and that are not known to be as generated."""
    known = unchanged(folder)
    others = (name for name in files if not known.get(name) and folder.has(name))
    return sorted(name for name in others if folder.read(name) not in (files[name], b""))


def keep_copies(folder: Folder, names: list[str], warn: Callable[[str], None]) -> None:
    """Copy files that are about to be written again."""
    for name in names:
        file, content = PurePath(name), folder.read(name)
        copies = (f"{file.stem}.kept-{number}{file.suffix}" for number in itertools.count(1))
        copy = next(copy for copy in copies if not folder.has(copy) or folder.read(copy) == content)
        folder.write(copy, content)
        warn(f"{folder / name} may hold changes of yours, so it is kept as {copy} before it is written again.")


def _recorded(folder: Folder) -> dict[str, list[str]]:
    return _read(folder, CHECKSUMS, dict[str, list[str]]) or {}


def _read(folder: Folder, name: str, shape: Any) -> Any:
    """None if it is missing or damaged, since it then proves nothing."""
    try:
        return read_document(folder, name, RootModel[shape])
    except Damaged:
        return None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
