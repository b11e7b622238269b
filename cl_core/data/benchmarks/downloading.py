"""Fetches a published file into the cache once, continuing where a connection broke, and verifies it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cl_core.data.benchmarks.archives import digest_of_files
from cl_core.data.cache import cache_folder, locked
from cl_core.data.progress import Report
from cl_core.errors import InputError

if TYPE_CHECKING:
    import requests

OFFLINE = "PERENNIAL_OFFLINE"
"""Set to 1 in the environment, it forbids downloading data sets."""
_FRUITLESS_TRIES = 3
_BUSY_RETRIES = 5
_LONGEST_WAIT_SECONDS = 120
_SECONDS_BETWEEN_TRIES = 1.0
_TIMEOUT_SECONDS = (10, 60)
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Published:
    url: str
    checksum: str
    """`sha256:...`, `md5:...`, or `files:` and the `digest_of_files` in an archive whose own bytes may change."""
    size: int | None = None
    mirrors: tuple[str, ...] = ()
    """Other addresses of the same file, tried in turn. The checksum vouches for them."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, file: Path) -> bool:
        algorithm, _, expected = self.checksum.partition(":")
        try:
            if algorithm == "files":
                return digest_of_files(file) == expected
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from None
        return digest.hexdigest() == expected


def cached_download(published: Published) -> Path:
    return cache_folder() / "downloads" / published.name


def obtain(published: Published, near: Path | None, report: Report) -> Path:
    """The verified file: from the folder `near` if it is there, else from the cache, else downloaded."""
    file = cached_download(published)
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
    part, failures = file.with_name(f"{file.name}.part"), []
    if os.environ.get(OFFLINE) == "1":
        raise InputError(f"{published.url} is not cached, and {OFFLINE} is set. Fetch it, and save it as {file}.")
    for url in (published.url, *published.mirrors):
        if (failure := _fetch(url, published, part, report)) is None:
            part.replace(file)
            return
        failures.append(f"{url} {failure}.")
    raise InputError(
        f"{' '.join(failures)} Run the command again to continue, or fetch it elsewhere and save it as {file}. "
        "A copy of the data set can be named in data.source."
    )


def _fetch(url: str, published: Published, part: Path, report: Report) -> str | None:
    """Complete and verify the part from one address. Returns what went wrong, if anything did."""
    import requests

    part.touch()
    fruitless = furthest = 0
    while True:
        furthest = max(furthest, part.stat().st_size)
        try:
            with _ask(url, part.stat().st_size) as response:
                if _append(response, published, part, report):
                    break
        except requests.RequestException as error:
            cause = "no connection" if error.response is None else f"the server answered {error.response.status_code}"
            return f"could not be downloaded ({cause})"
        fruitless = 0 if part.stat().st_size > furthest else fruitless + 1
        if fruitless == _FRUITLESS_TRIES:
            return "could not be downloaded (the connection kept breaking)"
    if published.matches(part):
        return None
    part.unlink()
    return f"arrived with the wrong checksum (expected {published.checksum}), and was discarded"


@contextmanager
def _ask(url: str, start: int) -> Iterator["requests.Response"]:
    """The answer from byte `start` on. urllib3 retries up to the answer's head, but not within its body."""
    import requests
    from urllib3.util import Retry

    retry = Retry(
        total=_BUSY_RETRIES,
        connect=_FRUITLESS_TRIES - 1,
        read=_FRUITLESS_TRIES - 1,
        status_forcelist=(429, 500, 502, 503, 504),
        backoff_factor=_SECONDS_BETWEEN_TRIES,
        retry_after_max=_LONGEST_WAIT_SECONDS,
        raise_on_status=False,
    )
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            yield response


def _append(response: "requests.Response", published: Published, part: Path, report: Report) -> bool:
    """Add the answer's body to the part. Returns whether the body arrived whole."""
    import requests

    if response.status_code == 416:  # nothing is left to send
        return True
    response.raise_for_status()
    done = part.stat().st_size if response.status_code == 206 else 0
    length = response.headers.get("Content-Length", "")
    total = published.size or (done + int(length) if length.isdecimal() else None)
    with part.open("ab" if done else "wb") as stream, suppress(requests.RequestException):
        for block in response.iter_content(_BLOCK):
            done += stream.write(block)
            report(f"Downloading {published.name}", done, total)
            if published.size and done > published.size:
                break
        return bool(length) or done >= (published.size or 0)
    return False
