"""Reads the data of a trained model's update or evaluation, in which any class may have few images or no test image."""

import hashlib
from dataclasses import replace

import numpy as np

from cl_core.data.scenario import Scenario, Task, numbered, require_readable
from cl_core.data.schedule import class_arrivals, class_order, domain_arrivals
from cl_core.data.settings import DataSettings
from cl_core.data.splitting import Rows, split_rows, splits_in_use
from cl_core.data.stores import EncodedStore
from cl_core.data.table import SPARE, TEST, TRAIN, UNSPLIT, ImageTable
from cl_core.errors import InputError


def build_update(table: ImageTable, settings: DataSettings, seed: int, *, cut: bool = False) -> Scenario:
    """All classes as one task, which trains on every image but the test images.

    A source without a test split has none, unless it is to be `cut`.
    """
    require_readable(table, settings)
    if settings.scenario == "domains":
        order, name = class_order(table, settings, seed), domain_arrivals(table, settings)[0].name
    else:
        order, name = class_arrivals(table, settings, seed)[0].members, None
    splits = table.splits.copy() if cut else np.where(table.splits == UNSPLIT, TRAIN, table.splits)
    splits[[row for reason, rows in table.spare.items() if "validation" in reason for row in rows]] = TRAIN
    table = replace(table, splits=splits, notes=[note for note in table.notes if "the validation images" not in note])
    cells = split_rows(table, settings, order, seed)
    rows = {split: _in_order(found, order) for split, found in cells.items()}
    if not len(rows["train"]):
        raise InputError(f"{settings.source} has no train image.")
    return numbered(table, order, [Task(0, range(len(order)), rows, name)])


def build_evaluation(table: ImageTable, settings: DataSettings) -> Scenario:
    """One task, whose `test` rows are the source's test split or, if it has none, all of its images."""
    require_readable(table, settings)
    splits = splits_in_use(table, settings)
    rows = np.flatnonzero(splits == TEST if TEST in splits else splits != SPARE)
    if not len(rows):
        raise InputError(f"{settings.source} has no image that can be evaluated.")
    order = np.unique(table.labels[rows]).tolist()
    return numbered(table, order, [Task(0, range(len(order)), {"test": rows})])


def image_digests(table: ImageTable, rows: np.ndarray) -> np.ndarray:
    """(rows, 1 or 2) as int64: a digest of each image's pixels and, where it has one, of its file.

    The first outlasts a change of format or metadata, and the second one of decoder.
    """
    store = table.images
    if isinstance(store, EncodedStore) and table.digests is not None and store.checksums is not None:
        return np.stack([table.digests[rows], store.checksums[rows]], axis=1).view(np.int64)
    pixels = b"".join(hashlib.sha256(store.open(row).tobytes()).digest()[:8] for row in rows.tolist())
    return np.frombuffer(pixels, "<i8").reshape(-1, 1)


def _in_order(cells: Rows, classes: list[int]) -> np.ndarray:
    place = {label: position for position, label in enumerate(classes)}
    return np.concatenate([np.zeros(0, np.int64), *(cells[cell] for cell in sorted(cells, key=lambda c: place[c[0]]))])
