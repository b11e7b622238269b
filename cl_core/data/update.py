"""Reads the data of a trained model's update or evaluation, in which any class may have few images or no test image."""

from dataclasses import replace

import numpy as np

from cl_core.data.scenario import Scenario, Task, numbered, require_readable
from cl_core.data.schedule import class_arrivals, class_order, domain_arrivals
from cl_core.data.settings import DataSettings
from cl_core.data.splitting import Rows, split_rows, splits_in_use
from cl_core.data.table import SPARE, TEST, TRAIN, UNSPLIT, ImageTable
from cl_core.errors import InputError

FEWEST_TO_CUT = 25
"""A class with fewer images gives none to a test or validation split: it would cost much and measure little."""


def build_update(table: ImageTable, settings: DataSettings, seed: int, fewest_to_cut: int = FEWEST_TO_CUT) -> Scenario:
    """All classes as one task. A split that has no image is left out of its rows."""
    require_readable(table, settings)
    if settings.scenario == "domains":
        order, name = class_order(table, settings, seed), domain_arrivals(table, settings)[0].name
    else:
        order, name = class_arrivals(table, settings, seed)[0].members, None
    cut = split_rows(table, settings, order, seed)
    unsplit_as_train = replace(table, splits=np.where(table.splits == UNSPLIT, TRAIN, table.splits))
    uncut = {key: DataSettings.model_fields[key].default for key in ("test_share", "split_seed", "validation")}
    whole = split_rows(unsplit_as_train, settings.model_copy(update=uncut), order, seed)
    available = np.bincount(
        table.labels[np.isin(splits_in_use(table, settings), (TRAIN, UNSPLIT))], minlength=len(table.class_names)
    )
    parts: dict[str, list[np.ndarray]] = {}
    for label in order:
        if not available[label]:
            raise InputError(
                f"Class {table.class_names[label]!r} of {settings.source} has no train image. "
                "Add some, or remove the class."
            )
        for split, cells in (cut if available[label] >= fewest_to_cut else whole).items():
            parts.setdefault(split, []).extend(_of_class(cells, label))
    rows = {split: np.concatenate(found) for split, found in parts.items() if found}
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


def _of_class(cells: Rows, label: int) -> list[np.ndarray]:
    return [rows for (own, _), rows in cells.items() if own == label and len(rows)]
