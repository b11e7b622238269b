"""Reads the data of a trained model's update or evaluation, in which any class may have few images or no test image."""

import numpy as np

from cl_core.data.scenario import Scenario, Task, numbered, require_readable
from cl_core.data.schedule import class_arrivals, class_order, domain_arrivals
from cl_core.data.settings import DataSettings
from cl_core.data.splitting import Rows, split_rows, splits_in_use, training_on_validation, unsplit_as_training
from cl_core.data.table import SPARE, TEST, ImageTable
from cl_core.errors import InputError


def build_update(table: ImageTable, settings: DataSettings, seed: int, *, cut: bool = False) -> Scenario:
    """All classes as one task, which trains on every image but the test images.

    A source without a test split has none, unless it is to be `cut`.
    """
    require_readable(table, settings)
    if keys := settings.changed("shots", "long_tail", *["scenario"] * (settings.scenario == "stream")):
        raise InputError(f"data.{keys[0]} is for an experiment. An update learns all of its images. Remove it.")
    if settings.scenario == "domains":
        order, name = class_order(table, settings, seed), domain_arrivals(table, settings)[0].name
    else:
        order, name = class_arrivals(table, settings, seed)[0].members, None
    table = training_on_validation(table if cut else unsplit_as_training(table))
    cells = split_rows(table, settings, order, seed)
    rows = {split: _in_order(found, order) for split, found in cells.items()}
    if not len(rows["train"]):
        raise InputError(f"{settings.origin} has no train image.")
    return numbered(table, order, [Task(0, range(len(order)), rows, name)])


def build_evaluation(table: ImageTable, settings: DataSettings) -> Scenario:
    """One task, whose `test` rows are the source's test split or, if it has none, all of its images."""
    require_readable(table, settings)
    splits = splits_in_use(table, settings)
    rows = np.flatnonzero(splits == TEST if TEST in splits else splits != SPARE)
    if not len(rows):
        raise InputError(f"{settings.origin} has no image that can be evaluated.")
    order = np.unique(table.labels[rows]).tolist()
    return numbered(table, order, [Task(0, range(len(order)), {"test": rows})])


def _in_order(cells: Rows, classes: list[int]) -> np.ndarray:
    place = {label: position for position, label in enumerate(classes)}
    return np.concatenate([np.zeros(0, np.int64), *(cells[cell] for cell in sorted(cells, key=lambda c: place[c[0]]))])
