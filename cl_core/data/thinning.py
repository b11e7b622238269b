"""Leaves out training images, for few-shot sessions and for a long tail."""

import math
from collections.abc import Collection

import numpy as np

from cl_core.data.settings import DataSettings
from cl_core.data.splitting import Cell, Rows, by_class
from cl_core.data.table import ImageTable
from cl_core.data.text import counted
from cl_core.errors import InputError
from cl_core.seeding import random_for


def long_tailed(table: ImageTable, cells: Rows, order: list[int], settings: DataSettings, seed: int) -> Rows:
    """`order` has the classes as they arrive. One that has fewer images than its share keeps them all.

    Each domain gets a tail of its own. A class that recurs has one count over all its tasks.
    """
    if not (settings.long_tail and cells):
        return cells
    if len(order) < 2:
        raise InputError(f"data.long_tail needs two classes, and {settings.origin} has one in use. Remove it.")
    ranked = order if settings.tail_order == "ordered" else random_for(seed, "tail").permutation(order).tolist()
    is_whole = settings.scenario != "domains"
    pools: Rows = {(label, None): rows for label, rows in by_class(cells).items()} if is_whole else cells
    most = max(map(len, pools.values()))
    shares = {label: settings.long_tail ** (rank / (len(order) - 1)) for rank, label in enumerate(ranked)}
    counts = {label: math.floor(round(most * share, 9)) for label, share in shares.items()}
    if not counts[ranked[-1]]:
        raise InputError(
            f"data.long_tail is {settings.long_tail:g}, which leaves the class {table.class_names[ranked[-1]]!r} no "
            f"image, since the largest has {counted(most, 'training image')}"
            f"{' beside those for validation' if settings.validation else ''}. "
            f"Use {math.ceil(1e4 / most) / 1e4:g} or more."
        )
    kept = np.concatenate([_drawn(table, cell, rows, counts[cell[0]], seed) for cell, rows in pools.items()])
    return {cell: rows[np.isin(rows, kept)] for cell, rows in cells.items()}


def few_shot(table: ImageTable, cells: Rows, later: Collection[Cell], settings: DataSettings, seed: int) -> Rows:
    """`later` are the cells of the tasks after the first."""
    if not (shots := settings.shots):
        return cells
    if not later:
        raise InputError("data.shots would be ignored, because there is only one task. Remove it.")
    novel = {cell: cells[cell] for cell in later if len(cells.get(cell, ()))}
    for (label, _), rows in novel.items():
        if len(rows) < shots:
            raise InputError(
                f"data.shots is {shots}, but the class {table.class_names[label]!r} has only "
                f"{counted(len(rows), 'training image')} left for its task. Lower it, or add images."
            )
    return cells | {cell: _drawn(table, cell, rows, shots, seed) for cell, rows in novel.items()}


def _drawn(table: ImageTable, cell: Cell, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A larger count gives the same images and more."""
    return rows[np.sort(random_for(seed, "thinning", table.class_names[cell[0]]).permutation(len(rows))[:count])]
