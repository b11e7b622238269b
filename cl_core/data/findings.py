"""Finds what does not stop training, but should be known: duplicates, skipped images and unused ones."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cl_core.data.scenario import Scenario
from cl_core.data.settings import DataSettings
from cl_core.data.splitting import splits_in_use
from cl_core.data.table import SPARE
from cl_core.data.text import counted, some


@dataclass(frozen=True)
class Duplicates:
    """Images in use that have the same pixels."""

    rows: list[int]
    splits: set[str]
    classes: set[str]


def find_duplicates(scenario: Scenario) -> list[Duplicates]:
    """The sets of identical images in use, those that span splits or classes first."""
    twins = scenario.table.twins
    if twins is None:
        return []
    _, image, copies = np.unique(twins, return_inverse=True, return_counts=True)
    groups: dict[int, dict[int, str]] = defaultdict(dict)
    for task in scenario.tasks:
        for split, rows in task.rows.items():
            for row in rows[copies[image[rows]] > 1].tolist():
                groups[image[row]][row] = split
    found = [
        Duplicates(sorted(group), set(group.values()), {scenario.class_names[scenario.labels[row]] for row in group})
        for group in groups.values()
        if len(group) > 1
    ]
    return sorted(found, key=lambda group: (-len(group.splits), -len(group.classes), group.rows))


def unused_rows(scenario: Scenario, settings: DataSettings) -> dict[str, list[int]]:
    """The rows of the table that are in no task, each under the first reason that holds for it."""
    table = scenario.table
    used = np.concatenate([rows for task in scenario.tasks for rows in task.rows.values()])
    remaining = np.setdiff1d(np.arange(len(table.labels)), used)
    limits = ["train_per_class", "test_per_class", *settings.changed("shots", "long_tail")]
    reasons = {
        "unreadable": list(table.unreadable),
        **table.spare,
        "of classes that are in no task": np.flatnonzero(scenario.labels < 0),
        "not chosen by data.domains and data.test_domains": np.flatnonzero(splits_in_use(table, settings) == SPARE),
        f"beyond {' or '.join(f'data.{key}' for key in limits)}": remaining,
    }
    unused = {}
    for reason, rows in reasons.items():
        if (applies := np.isin(remaining, np.asarray(rows))).any():
            unused[reason], remaining = remaining[applies].tolist(), remaining[~applies]
    return unused


def warnings_about(scenario: Scenario) -> list[str]:
    table = scenario.table
    warnings = list(table.notes)
    if table.unreadable:
        skipped = some([table.images.where(row) for row in sorted(table.unreadable)], 3)
        warnings.append(f"skipped {counted(len(table.unreadable), 'unreadable image')}: {skipped}.")
    if duplicates := find_duplicates(scenario):
        leaking = sum("test" in group.splits and len(group.splits) > 1 for group in duplicates)
        conflicting = sum(len(group.classes) > 1 for group in duplicates)
        warnings.append(
            f"found {counted(len(duplicates), 'set')} of duplicate images: {leaking:,} in both training and test, "
            f"{conflicting:,} under more than one class. `perennial check` lists them."
        )
    return warnings
