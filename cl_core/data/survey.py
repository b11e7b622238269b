"""Reads every image once per machine, to learn which are unreadable, which are duplicates, and the fingerprint."""

import hashlib
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cl_core.data.cache import cache_folder, cache_key, locked, read_entry, write_entry
from cl_core.data.decoding import Unreadable, decode, levels_of
from cl_core.data.pixel_ranges import LEVELS, PixelRanges, Scaling, choose_ranges, fits_badly, is_rescaled
from cl_core.data.progress import Report
from cl_core.data.stores import EncodedStore, checksum_of
from cl_core.data.table import TRAIN, UNSPLIT, ImageTable
from cl_core.data.text import counted, some

_ENTRY = np.dtype([("stamp", "u8"), ("file", "u8"), ("pixels", "u8"), ("levels", LEVELS)])
_THREADS = min(8, os.cpu_count() or 1)
_ROWS_PER_THREAD = 64


def surveyed(table: ImageTable, report: Report, ranges: PixelRanges = None) -> ImageTable:
    """The table with its fingerprint, duplicates and unreadable images filled in, and the ranges that are missing."""
    store = table.images
    if not isinstance(store, EncodedStore):
        return replace(table, pixel_ranges=ranges)
    entries = np.zeros(len(table.labels), _ENTRY)
    entries["stamp"] = store.stamps()
    record = cache_folder() / "surveys" / f"{cache_key(store.folder.resolve(), _ENTRY.descr)}.bin"
    unreadable: dict[int, str] = {}
    if not _recall(record, entries).all():
        with locked(record):
            unreadable = _complete(store, record, entries, report)
    twins = np.unique(entries["pixels"], return_inverse=True)[1]
    twins[list(unreadable)] = -1 - np.arange(len(unreadable))
    fingerprint = table.fingerprint or _fingerprint(table, entries["file"])
    levels = entries["levels"]
    if ranges is not None:  # test images never steer
        ranges = choose_ranges(levels[np.isin(table.splits, (TRAIN, UNSPLIT))]) | dict(ranges)
    if is_rescaled(levels, ranges).any():
        fingerprint = cache_key(
            fingerprint, [(kind, *map(float, ends)) for kind, ends in sorted((ranges or {}).items())]
        )
    elif len(guessed := np.flatnonzero(levels["scaling"] == Scaling.GUESSED)):
        fingerprint = cache_key(fingerprint, guessed.tolist())  # no run on their almost black pixels may resume
    return replace(
        table,
        images=replace(store, checksums=entries["file"].copy(), pixel_ranges=ranges),
        twins=twins,
        digests=entries["pixels"].copy(),
        unreadable=unreadable,
        fingerprint=fingerprint,
        notes=[*table.notes, *_range_notes(store, levels, ranges)],
        pixel_ranges=ranges,
    )


def at_pixel_ranges(table: ImageTable, ranges: PixelRanges) -> ImageTable:
    """The table with its images opened exactly as a model that has these ranges opens any other."""
    images = replace(table.images, pixel_ranges=ranges) if isinstance(table.images, EncodedStore) else table.images
    return replace(table, images=images, pixel_ranges=ranges)


def _range_notes(store: EncodedStore, levels: np.ndarray, ranges: PixelRanges) -> list[str]:
    if not (rows := np.flatnonzero(fits_badly(levels, ranges)).tolist()):
        return []
    return [
        f"16-bit or float pixels are almost black or partly clipped in 8 bits, in {counted(len(rows), 'image')}: "
        f"{some([store.where(row) for row in rows], 3)}. data.white_level sets the range of a new run."
    ]


def _load(record: Path) -> np.ndarray:
    """The entries of earlier surveys, sorted by stamp."""
    return np.frombuffer(read_entry(record) or b"", _ENTRY)


def _recall(record: Path, entries: np.ndarray) -> np.ndarray:
    """Fill in the entries of the images that are as they were last time, and say which those are."""
    if not len(earlier := _load(record)):
        return np.zeros(len(entries), bool)
    nearest = earlier[np.searchsorted(earlier["stamp"], entries["stamp"]).clip(max=len(earlier) - 1)]
    known = nearest["stamp"] == entries["stamp"]
    entries[known] = nearest[known]
    return known


def _complete(store: EncodedStore, record: Path, entries: np.ndarray, report: Report) -> dict[int, str]:
    """Examine the images that are not yet recorded. Failures are returned and not recorded, since they may pass."""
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
    finally:  # an interrupted survey continues from here
        if known[rows].any():
            merged = np.concatenate([_load(record), entries[rows[known[rows]]]])  # manifests may share a folder
            write_entry(record, merged[np.argsort(merged["stamp"])].tobytes())
    return unreadable


def _examine(store: EncodedStore, entries: np.ndarray, rows: np.ndarray) -> dict[int, str]:
    failures = {}
    for row in rows.tolist():
        try:
            with store.stream(row) as file:
                image, checksum = decode(file), checksum_of(file)
        except (Unreadable, OSError) as reason:
            failures[row] = str(reason)
            continue
        pixels = hashlib.sha256(repr(image.size).encode())
        pixels.update(image.tobytes())
        entries[row] = entries["stamp"][row], checksum, int.from_bytes(pixels.digest()[:8]), levels_of(image)
    return failures


def _fingerprint(table: ImageTable, contents: np.ndarray) -> str:
    digest = hashlib.sha256()
    columns = [column for column in (table.domains, table.tasks) if column]
    for numbers in (contents, table.labels, table.splits, *(column.codes for column in columns)):
        digest.update(numbers.astype("<u8").tobytes())
    for texts in (table.names, table.class_names, *(column.names for column in columns)):
        digest.update(ascii(list(texts)).encode())
    return digest.hexdigest()
