"""Fetches a published file into the cache once, continuing where a connection broke, and verifies it."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

from cl_core.data.cache import cache_folder, locked
from cl_core.data.progress import Report
from cl_core.errors import InputError

_FRUITLESS_TRIES = 3
_SECONDS_BETWEEN_TRIES = 1.0
_TIMEOUT_SECONDS = (10, 60)
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Published:
    url: str
    checksum: str
    """`sha256:...` or `md5:...`."""
    size: int | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, file: Path) -> bool:
        algorithm, _, expected = self.checksum.partition(":")
        try:
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        return digest.hexdigest() == expected


def obtain(published: Published, near: Path | None, report: Report) -> Path:
    """The verified file: from the folder `near` if it is there, else from the cache, else downloaded."""
    file = cache_folder() / "downloads" / published.name
    if near and (near / published.name).is_file():
        file = near / published.name
    elif not file.is_file():
        with locked(file):
            if not file.is_file():
                _download(published, file, report)
                return file
    return verified(published, file)


def verified(published: Published, file: Path) -> Path:
    if not published.matches(file):
        raise InputError(
            f"{file} does not have the checksum of the published {published.name} ({published.checksum}). "
            f"Remove it, or replace it with {published.url}."
        )
    return file


def _download(published: Published, file: Path, report: Report) -> None:
    import requests

    part = file.with_name(f"{file.name}.part")
    part.touch()
    fruitless = furthest = 0
    while True:
        furthest = max(furthest, part.stat().st_size)
        try:
            _continue(published, part, report)
            break
        except requests.RequestException as error:
            fruitless = 0 if part.stat().st_size > furthest else fruitless + 1
            status = error.response.status_code if error.response is not None else None
            if fruitless == _FRUITLESS_TRIES or status in range(400, 500):
                cause = f"the server answered {status}" if status else "no connection, or it broke"
                raise InputError(
                    f"{published.url} could not be downloaded ({cause}). Run the command again to continue, or fetch "
                    f"it elsewhere and save it as {file}. A copy of the data set can be named in data.source."
                ) from None
            time.sleep(_SECONDS_BETWEEN_TRIES * fruitless)
    if not published.matches(part):
        part.unlink()
        raise InputError(
            f"{published.url} arrived with the wrong checksum (expected {published.checksum}), and was discarded. "
            f"Run the command again, or fetch it elsewhere and save it as {file}."
        )
    part.replace(file)


def _continue(published: Published, part: Path, report: Report) -> None:
    import requests

    done = part.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(published.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == 416:  # nothing is left to send
            return
        response.raise_for_status()
        done = done if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = published.size or (done + int(length) if length.isdecimal() else None)
        with part.open("ab" if done else "wb") as stream:
            for block in response.iter_content(_BLOCK):
                done += stream.write(block)
                report(f"Downloading {published.name}", done, total)
                if published.size and done > published.size:
                    return
        if not length and published.size and done < published.size:
            raise requests.ConnectionError
