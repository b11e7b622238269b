"""Gives a run's folder to one process at a time, on a disk or in an object store.

A process writes an empty file there whose name says who it is, and holds the lease if it then sees no other. It
rewrites the file every few seconds. So no conditional write is needed, and a full disk does not stop `delete`.
"""

import hashlib
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from orchestration.storage.folder import LEASE, Folder

RENEWAL_SECONDS, EXPIRY_SECONDS = 3.0, 30.0
_NAME = re.compile(re.escape(LEASE) + r"(?P<machine>\w+)-(?P<pid>\d+)-(?P<process>\w+)-\w+")
_ATTEMPTS = 5


class LeaseTaken(Exception):
    """Another process holds the lease."""


@contextmanager
def leased(folder: Folder) -> Iterator[str]:
    """Hold the lease, and yield its file's name. If that file disappears, another process has taken over."""
    own = f"{LEASE}{_machine()}-{os.getpid()}-{_process(psutil.Process(), folder)}-{uuid.uuid4().hex[:8]}"
    done = threading.Event()

    def renew() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError):  # storage that is briefly away
                if folder.has(own):
                    folder.write(own, b"", durable=False)

    renewing = threading.Thread(target=renew, daemon=True)
    try:
        _acquire(folder, own)
        renewing.start()
        yield own
    finally:
        done.set()
        if renewing.is_alive():
            renewing.join()
        with suppress(OSError):  # then it expires
            folder.delete_last(own)


def is_leased(folder: Folder) -> bool:
    return any(
        time.time() - renewed < EXPIRY_SECONDS if (alive := _is_alive(name, folder)) is None else alive
        for name, renewed in _leases(folder).items()
    )


def _acquire(folder: Folder, own: str) -> None:
    for _ in range(_ATTEMPTS):
        with suppress(FileNotFoundError):  # the last holder may be removing the empty folder
            folder.write(own, b"", durable=False)
        others = _leases(folder)
        if (now := others.pop(own, None)) is not None and not others:  # the storage's clock, as the others' times are
            return
        folder.delete(own)
        for name, renewed in others.items():
            if _has_ended(folder, name, renewed, age=(now or renewed) - renewed):
                folder.delete(name)
        time.sleep(random.SystemRandom().uniform(0, 0.1))  # two that began together have both stepped back
    raise LeaseTaken


def _has_ended(folder: Folder, name: str, renewed: float, age: float) -> bool:
    """Ask this machine about the holder, or else wait until its lease expires. Raises if it is renewed."""
    if (alive := _is_alive(name, folder)) is not None:
        return not alive
    expiry = time.monotonic() + EXPIRY_SECONDS - max(age, 0)
    while (latest := _leases(folder).get(name)) == renewed and time.monotonic() < expiry:
        time.sleep(RENEWAL_SECONDS / 6)
    if latest not in (None, renewed):
        raise LeaseTaken
    return latest is not None


def _leases(folder: Folder) -> dict[str, float]:
    """When each was last renewed."""
    return {name: written for name, written in folder.modified().items() if _NAME.fullmatch(name)}


def _is_alive(name: str, folder: Folder) -> bool | None:
    """None if it cannot be told: the holder is on another machine, or the lease came along with a copied folder."""
    holder = _NAME.fullmatch(name)
    if holder is None or holder["machine"] != _machine():
        return None
    try:
        process = psutil.Process(int(holder["pid"]))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return True if _process(process, folder) == holder["process"] else None
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return None


def _machine() -> str:
    """Equal only where process ids mean the same. A host name does not say that, since containers may share one."""
    try:
        boot, namespace = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
    except OSError:
        return _short_hash(socket.gethostname(), uuid.getnode())
    return _short_hash(socket.gethostname(), boot, namespace, os.getuid())


def _process(process: psutil.Process, folder: Folder) -> str:
    return _short_hash(process.create_time(), folder.local.resolve() if folder.local else folder.path)


def _short_hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
