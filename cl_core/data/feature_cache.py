"""Keeps features on disk for all runs of a machine. The oldest make room, and a failure only costs time."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from cl_core.data.cache import cache_folder
from cl_core.errors import InputError

_LIMIT = "PERENNIAL_FEATURE_CACHE_GB"
_FILE = "features.sqlite"
_CREATE = "CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, checksum BLOB, value BLOB)"
_USED = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
"""Errors of the moment. Damage has many forms, so any other is taken for it."""


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get(_LIMIT) or "10"
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 10**9)) >= 0:
            return limit
    raise InputError(f"{_LIMIT} is {text!r}. Set it to a number of gigabytes, or to 0 for no cache of features.")


def read_features(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Those that are there and whole."""
    found: dict[bytes, bytes] = {}
    with _failing_quietly(), closing(_connect()) as database:
        database.execute("BEGIN")
        for key in keys:
            row = database.execute("SELECT checksum, value FROM features WHERE key = ?", [key]).fetchone()
            if row and isinstance(row[1], bytes) and row[0] == _checksum(key, row[1]):
                found[key] = row[1]
    return found


def write_features(entries: Mapping[bytes, bytes]) -> None:
    rows = [(key, _checksum(key, value), value) for key, value in entries.items()]
    with _failing_quietly(), closing(_connect()) as database, database:
        database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)
        oldest = "DELETE FROM features WHERE rowid IN (SELECT rowid FROM features ORDER BY rowid LIMIT 16)"
        while database.execute(_USED).fetchone()[0] > size_limit() and database.execute(oldest).rowcount:
            pass


def _connect() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    (file := cache_folder() / _FILE).touch(0o600)
    database = sqlite3.connect(file, timeout=30)
    if not file.stat().st_size:
        database.execute("PRAGMA auto_vacuum = FULL")
    database.execute("PRAGMA synchronous = OFF")  # a kill still loses nothing, and checksums catch a power cut's damage
    database.execute(_CREATE)
    return database


@contextmanager
def _failing_quietly() -> Iterator[None]:
    """A damaged file is removed, so that the next use starts a new one."""
    with suppress(OSError):
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if not getattr(error, "sqlite_errorname", "").startswith(_PASSING):
                (cache_folder() / _FILE).unlink()


def _checksum(key: bytes, value: bytes) -> bytes:
    return hashlib.sha256(key + value).digest()
