"""Chooses the training, validation and test images of each class."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from cl_core.data.digests import image_digests
from cl_core.data.schedule import domain_column, domains_in_use, parts_of
from cl_core.data.settings import DataSettings
from cl_core.data.table import SPARE, TEST, TRAIN, UNSPLIT, Column, ImageTable
from cl_core.errors import InputError
from cl_core.seeding import derive_seed, random_for

Cell = tuple[int, int | None]
"""A class and, where its images are divided among tasks, an entry of `parts_of`."""
Rows = dict[Cell, np.ndarray]


def split_rows(table: ImageTable, settings: DataSettings, classes: list[int], seed: int) -> dict[str, Rows]:
    """Each split's rows by cell, in the order of their file names."""
    splits, recurring = splits_in_use(table, settings), parts_of(table, settings)
    parts = recurring or table.sources  # each source is cut as it is alone
    train, test, unsplit = (_by_cell(table, parts, splits == split) for split in (TRAIN, TEST, UNSPLIT))
    if unsplit:  # beside other sources, perhaps, that have a test split
        cut = _hold_out(table, parts, unsplit, settings.test_share, settings.split_seed, "test")
        train, test = map(_together, (train, test), cut)
    elif keys := settings.changed("test_share", "split_seed"):
        raise InputError(f"data.{keys[0]} would be ignored, because the test images are given. Remove it.")
    used = set(classes)
    train = {cell: rows[: settings.train_per_class] for cell, rows in train.items() if cell[0] in used}
    test = {cell: rows[: settings.test_per_class] for cell, rows in test.items() if cell[0] in used}
    found = {"train": train, "test": test}
    if settings.validation:
        found["train"], found["validation"] = _hold_out(table, parts, train, settings.validation, seed, "validation")
    if parts and not recurring:
        return {split: {(label, None): rows for label, rows in by_class(own).items()} for split, own in found.items()}
    return found


def by_class(cells: Rows) -> dict[int, np.ndarray]:
    parts = defaultdict(list)
    for (label, _), rows in sorted(cells.items()):
        parts[label].append(rows)
    return {label: np.concatenate(own) for label, own in parts.items()}


def splits_in_use(table: ImageTable, settings: DataSettings) -> np.ndarray:
    """Each row's split before any is cut, SPARE for unreadable images and for domains that are not used."""
    splits = table.splits.copy()
    if settings.domains or settings.test_domains:
        codes = domain_column(table, settings).codes
        trained, held_out = domains_in_use(table, settings)
        if held_out:
            splits = np.where(np.isin(splits, (TRAIN, UNSPLIT)), TRAIN, SPARE)
        splits[~np.isin(codes, trained)] = SPARE
        splits[np.isin(codes, held_out) & (table.splits != SPARE)] = TEST
    splits[list(table.unreadable)] = SPARE
    return splits


def unsplit_as_training(table: ImageTable) -> ImageTable:
    return replace(table, splits=np.where(table.splits == UNSPLIT, TRAIN, table.splits))


def training_on_validation(table: ImageTable) -> ImageTable:
    """The table with the source's validation images among the training images."""
    splits = table.splits.copy()
    splits[[row for reason, rows in table.spare.items() if "validation" in reason for row in rows]] = TRAIN
    return replace(table, splits=splits, notes=[note for note in table.notes if "the validation images" not in note])


def held_out_by_pixels(table: ImageTable, rows: np.ndarray, settings: DataSettings) -> np.ndarray:
    """A mask for about `test_share` of the rows, and at least one where a class has two images.

    Each image's own pixels decide, so it stays on its side when it is relabelled, or others come and go. Only an image
    that its class cannot do without changes sides.
    """
    pixels, labels = image_digests(table, rows)[:, 0].tolist(), table.labels[rows]
    lots = np.array([derive_seed(settings.split_seed, "held out", digest) / 2**63 for digest in pixels])
    highest = np.zeros(len(table.class_names))
    np.maximum.at(highest, labels, lots)
    free = ~np.isin(lots, highest)
    return free & (lots <= max(settings.test_share, lots[free].min(initial=1)))


def _together(given: Rows, cut: Rows) -> Rows:
    return given | {cell: np.concatenate([given.get(cell, rows[:0]), rows]) for cell, rows in cut.items()}


def _by_cell(table: ImageTable, parts: Column | None, chosen: np.ndarray) -> Rows:
    labels = table.labels.tolist()
    codes = parts.codes.tolist() if parts else [None] * len(labels)
    cells = defaultdict(list)
    for row in np.flatnonzero(chosen).tolist():
        cells[labels[row], codes[row]].append(row)
    return {cell: np.array(sorted(cells[cell], key=table.names.__getitem__), np.int64) for cell in sorted(cells)}


def _hold_out(
    table: ImageTable, parts: Column | None, cells: Rows, share: float, seed: int, purpose: str
) -> tuple[Rows, Rows]:
    """(remaining, held out), with an image of each cell on each side where it has two. Duplicates are never parted."""
    is_held: dict[int, bool] = {}
    remaining, held_out = {}, {}
    for (label, part), rows in cells.items():
        images = table.twins_of(rows).tolist()
        within = (parts.names[part],) if parts and part is not None and not table.sources else ()
        name = table.own_names.get(label, table.class_names[label])
        is_held |= _draw(images, share, is_held, random_for(seed, purpose, name, *within))
        held = np.array([is_held[image] for image in images], bool)
        remaining[label, part], held_out[label, part] = rows[~held], rows[held]
    return remaining, held_out


def _draw(images: list[int], share: float, decided: dict[int, bool], chooser: np.random.Generator) -> dict[int, bool]:
    """Whether each image is held out. One that another cell has too keeps the side that was decided there."""

    def count_of(total: int) -> int:
        return min(max(1, round(share * total)), total - 1)

    plain = list(zip(images, (chooser.permutation(len(images)) < count_of(len(images))).tolist(), strict=True))
    sides = dict(plain)
    if all(held == decided.get(image, sides[image]) for image, held in plain):
        return sides
    # That would part duplicates, so draw again among the distinct images that are still free.
    free = [image for image in sides if image not in decided]
    count = count_of(len(sides)) - sum(decided.get(image, False) for image in sides)
    return dict(zip(free, (chooser.permutation(len(free)) < count).tolist(), strict=True))
