"""Unpacks a tar or zip archive, writing only plain files and only within one folder."""

import hashlib
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Container, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from cl_core.data.progress import Report
from cl_core.errors import InputError

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)


def unpack(archive: Path, folder: Path, report: Report, only: Container[str] | None = None) -> None:
    folder.mkdir()
    try:
        for name, content, done, total in files_in(archive):
            if only is None or name in only:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
            report(f"Unpacking {archive.name}", done, total)
    except _DAMAGE as error:
        raise InputError(f"{archive} cannot be unpacked: {error}.") from None


def digest_of_files(archive: Path) -> str | None:
    """A SHA-256 of the files' names and contents, or None if it is damaged. GitHub may compress a commit anew."""
    try:
        files = sorted((name, hashlib.sha256(content.read()).hexdigest()) for name, content, _, _ in files_in(archive))
    except (*_DAMAGE, InputError):
        return None
    return hashlib.sha256(ascii(files).encode()).hexdigest()


def files_in(archive: Path) -> Iterator[tuple[str, IO[bytes], int, int]]:
    """Each file's name and content, and how far through the archive it is."""
    if archive.name.lower().removesuffix(".part").endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            entries = zipped.infolist()
            for position, entry in enumerate(entries, 1):
                name = _safe_name(archive, entry.filename, not stat.S_ISLNK(entry.external_attr >> 16))
                if not entry.is_dir():
                    with zipped.open(entry) as content:
                        yield name, content, position, len(entries)
        return
    size = archive.stat().st_size
    with archive.open("rb") as raw, tarfile.open(fileobj=raw) as tar:
        for member in tar:
            name = _safe_name(archive, member.name, member.isfile() or member.isdir())
            if extracted := tar.extractfile(member):
                yield name, extracted, raw.tell(), size


def _safe_name(archive: Path, name: str, is_plain: bool) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if not is_plain or path.is_absolute() or ".." in path.parts or PureWindowsPath(name).drive:
        raise InputError(f"{archive} holds {name!r}, which is a link or leads outside its folder. It is not unpacked.")
    return str(path)
