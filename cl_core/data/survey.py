"""Reads every image once per machine, to learn which are unreadable, which are duplicates, and the fingerprint."""

import hashlib
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cl_core.data.cache import cache_folder, cache_key, locked
from cl_core.data.decoding import Unreadable, decode
from cl_core.data.progress import Report
from cl_core.data.stores import EncodedStore
from cl_core.data.table import ImageTable

_ENTRY = np.dtype([("stamp", "u8"), ("file", "u8"), ("pixels", "u8")])
_THREADS = min(8, os.cpu_count() or 1)
_ROWS_PER_THREAD = 64


def surveyed(table: ImageTable, report: Report) -> ImageTable:
    store = table.images
    if not isinstance(store, EncodedStore):
        return table
    entries = np.zeros(len(table.labels), _ENTRY)
    entries["stamp"] = store.stamps()
    record = cache_folder() / "surveys" / f"{cache_key(store.folder)}.npy"
    unreadable: dict[int, str] = {}
    if not _recall(record, entries).all():
        with locked(record):
            unreadable = _complete(store, record, entries, report)
    twins = np.unique(entries["pixels"], return_inverse=True)[1]
    twins[list(unreadable)] = -1 - np.arange(len(unreadable))
    fingerprint = table.fingerprint or _fingerprint(table, entries["file"])
    return replace(table, twins=twins, unreadable=unreadable, fingerprint=fingerprint)


def _load(record: Path) -> np.ndarray:
    """Sorted by stamp."""
    try:
        return np.load(record)
    except (OSError, ValueError, EOFError):
        return np.zeros(0, _ENTRY)


def _recall(record: Path, entries: np.ndarray) -> np.ndarray:
    """Fill in the entries of the images that are as they were last time, and say which those are."""
    if not len(earlier := _load(record)):
        return np.zeros(len(entries), bool)
    nearest = earlier[np.searchsorted(earlier["stamp"], entries["stamp"]).clip(max=len(earlier) - 1)]
    known = nearest["stamp"] == entries["stamp"]
    entries[known] = nearest[known]
    return known


def _complete(store: EncodedStore, record: Path, entries: np.ndarray, report: Report) -> dict[int, str]:
    """A failure is not remembered, since it may be the disk's and pass."""
    known = _recall(record, entries)
    rows = np.flatnonzero(~known)
    unreadable: dict[int, str] = {}
    try:
        with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings(action="ignore"):
            for start in range(0, len(rows), step := _THREADS * _ROWS_PER_THREAD):
                shares = np.array_split(rows[start : start + step], _THREADS)
                for share, failures in zip(shares, pool.map(partial(_examine, store, entries), shares), strict=True):
                    known[share] = [row not in failures for row in share]
                    unreadable |= failures
                report("Checking images", min(start + step, len(rows)), len(rows))
    finally:  # an interrupted survey goes on from here
        if known[rows].any():
            draft = record.with_suffix(".draft.npy")
            merged = np.concatenate([_load(record), entries[rows[known[rows]]]])  # manifests may share a folder
            np.save(draft, merged[np.argsort(merged["stamp"])])
            draft.replace(record)
    return unreadable


def _examine(store: EncodedStore, entries: np.ndarray, rows: np.ndarray) -> dict[int, str]:
    failures = {}
    for row in rows.tolist():
        try:
            with store.stream(row) as file:
                image = decode(file)
                file.seek(0)
                content = hashlib.sha256()
                while block := file.read(1 << 16):
                    content.update(block)
        except (Unreadable, OSError) as reason:
            failures[row] = str(reason)
            continue
        pixels = hashlib.sha256(repr(image.size).encode())
        pixels.update(image.tobytes())
        entries["file"][row], entries["pixels"][row] = (int.from_bytes(d.digest()[:8]) for d in (content, pixels))
    return failures


def _fingerprint(table: ImageTable, contents: np.ndarray) -> str:
    digest = hashlib.sha256()
    columns = [column for column in (table.domains, table.tasks) if column]
    for numbers in (contents, table.labels, table.splits, *(column.codes for column in columns)):
        digest.update(numbers.astype("<u8").tobytes())
    for texts in (table.names, table.class_names, *(column.names for column in columns)):
        digest.update(ascii(list(texts)).encode())
    return digest.hexdigest()
