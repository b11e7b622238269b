"""Folders on a local disk or in an object store, with atomic writes."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import fs

from cl_core.atomic import PARTIAL, draft_name, replacing
from orchestration.console.formats import short_path

LEASE = ".lease-"
"""The start of a lease's name."""


@cache
def _open(location: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(location) if "://" in location else (fs.LocalFileSystem(), location)


@dataclass(frozen=True)
class Folder:
    location: str
    """An absolute path, or a URI that pyarrow opens."""
    parts: tuple[str, ...] = ()

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.location, (*self.parts, name))

    def __str__(self) -> str:
        """For people: relative where that is shorter, and without a URI's options."""
        if local := self.local:
            return short_path(local)
        return "/".join([self.location.partition("?")[0].rstrip("/"), *self.parts])

    @property
    def filesystem(self) -> fs.FileSystem:
        return _open(self.location)[0]

    @property
    def path(self) -> str:
        """Within `filesystem`."""
        return "/".join([_open(self.location)[1].rstrip("/"), *self.parts])

    @property
    def local(self) -> Path | None:
        return Path(self.path) if isinstance(self.filesystem, fs.LocalFileSystem) else None

    def has(self, name: str) -> bool:
        return self.filesystem.get_file_info((self / name).path).type != fs.FileType.NotFound

    @property
    def is_link(self) -> bool:
        return self.local is not None and self.local.is_symlink()

    def is_within(self, folder: "Folder") -> bool:
        return self.location == folder.location and self.parts[: len(folder.parts)] == folder.parts

    def names(self) -> list[str]:
        """What it holds, without leases and unfinished writes."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        names = (entry.base_name for entry in entries)
        return sorted(name for name in names if not (name.endswith(PARTIAL) or name.startswith(LEASE)))

    def modified(self) -> dict[str, float]:
        """When each of its files was written, by the storage's clock."""
        return {entry.base_name: (entry.mtime_ns or 0) / 1e9 for entry in self._entries() if entry.is_file}

    def subfolders(self) -> list[str]:
        return sorted(entry.base_name for entry in self._entries() if entry.type == fs.FileType.Directory)

    def _entries(self) -> list[fs.FileInfo]:
        if self.local and not self.local.is_dir():
            return []
        return self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream((self / name).path, compression=None) as stream:
            return stream.read()

    def read_json(self, name: str) -> Any:
        """None if there is no such file."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        """Without `durable`, the file is still replaced in one step but may not survive a power cut."""
        if local := self.local:
            with replacing(local / name, durable=durable) as file:
                file.write_bytes(content)
            return
        # An object appears only once it is complete, except on Azure, where pyarrow begins by emptying it.
        draft = draft_name() if self.filesystem.type_name == "abfs" else name
        with self.filesystem.open_output_stream((self / draft).path, compression=None) as stream:
            stream.write(content)
        if draft != name:
            self.filesystem.copy_file((self / draft).path, (self / name).path)  # not every account can rename
            self.delete(draft)

    def write_json(self, name: str, document: Any, *, durable: bool = True, indent: int | None = 1) -> None:
        """Without an `indent`, long lists of numbers are written many times faster."""
        self.write(name, json.dumps(document, indent=indent, ensure_ascii=False).encode(), durable=durable)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file((self / name).path)

    def delete_tree(self) -> None:
        """For scratch folders: one that cannot be removed is left behind."""
        with suppress(OSError):
            if not self.is_link:
                self.filesystem.delete_dir(self.path)

    def unlink(self) -> None:
        """Delete the file or link at this path."""
        if self.local:
            self.local.unlink(missing_ok=True)
        else:
            Folder(self.location, self.parts[:-1]).delete(self.parts[-1])

    def delete_last(self, name: str) -> None:
        """Delete a file, and the folder too if it holds nothing else."""
        if self.local:
            self.delete(name)
            self.delete_if_empty()
        elif [entry.base_name for entry in self._entries()] == [name]:
            self.filesystem.delete_dir(self.path)  # in one request, so that a lease keeps others out until then
        else:
            self.delete(name)

    def delete_if_empty(self) -> None:
        """In an object store, a file that arrives meanwhile goes too, so hold the lease."""
        with suppress(OSError):
            if self.local:
                self.local.rmdir()
            elif not self._entries():
                self.filesystem.delete_dir(self.path)

    def delete_partial_files(self) -> None:
        """Remove what killed writers left behind, here and below."""
        for partial in self.local.rglob(f".{'[0-9a-f]' * 32}{PARTIAL}") if self.local else ():
            partial.unlink(missing_ok=True)
