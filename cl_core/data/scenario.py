"""Cuts an image table into tasks, each with its training, validation and test images."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from cl_core.data.sources import open_source
from cl_core.data.table import TEST, TRAIN, UNSPLIT, ImageTable
from cl_core.errors import InputError
from cl_core.seeding import random_for
from cl_core.settings import LOCAL_PATH, NEVER, Settings


class DataSettings(Settings):
    # The data's fingerprint decides whether a run may resume, so the data itself is free to move.
    source: Annotated[str, NEVER, LOCAL_PATH] = "digits"
    """`digits`, or a folder of Parquet files."""
    split: Literal["auto", "imagenet-r-cpg", "imagenet-r-evoprompt", "domainnet-cpg", "core50"] = "auto"
    """A benchmark's published split."""
    scenario: Literal["classes", "domains"] = "classes"
    """Each task brings new `classes`, or the same classes in new `domains`."""
    test_domains: list[str] = Field(default=[])
    """Test on these domains, and train on the others."""
    tasks: PositiveInt | Literal["auto"] = 5
    """How many tasks the classes are divided into. 1 is joint training."""
    classes: PositiveInt | None = None
    """Use only the first so many classes of the class order."""
    class_order: Literal["shuffled", "sorted"] = "shuffled"
    """`shuffled` by the seed, as CPG does, or in the source's own `sorted` order."""
    train_per_class: PositiveInt | None = None
    """Use at most the first so many training images of a class, by file name."""
    test_per_class: PositiveInt | None = None
    """The same for test images."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each class's training images that is held out to choose between runs. Sweeps default to 0.1."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of each class that becomes the test split, where the source has none."""
    split_seed: Annotated[int, Field(ge=0)] = 0
    """Seeds that cut. It is apart from `seed`, so that all seeds are tested on the same images."""


@dataclass(frozen=True)
class Task:
    index: int
    """Counted from 0."""
    classes: range
    """Its labels. Classes are numbered in the order in which they arrive."""
    rows: dict[str, np.ndarray]
    """Its rows of the image table, under `train`, `test` and, if any are held out, `validation`."""
    name: str | None = None
    """Its domain, or its name in a manifest."""


@dataclass(frozen=True)
class Scenario:
    table: ImageTable
    tasks: list[Task]
    labels: np.ndarray
    """Per row of the table, the label in order of arrival, or -1 for a class that is not used."""
    class_names: list[str]
    """In order of arrival."""
    class_texts: list[str]
    """The same classes in words, for a text encoder: `great white shark` for `n01484850`."""


def load_scenario(settings: DataSettings, seed: int) -> Scenario:
    return build_scenario(open_source(settings.source), settings, seed)


def build_scenario(table: ImageTable, settings: DataSettings, seed: int) -> Scenario:
    order = _class_order(table, settings, seed)
    class_rows = [_split_class(table, int(label), settings, seed) for label in order]
    tasks = []
    for index, members in enumerate(np.array_split(np.arange(len(order)), settings.tasks)):
        rows = {split: np.concatenate([class_rows[label][split] for label in members]) for split in class_rows[0]}
        tasks.append(Task(index, range(members[0], members[-1] + 1), rows))
    arrival = np.full(len(table.class_names), -1)
    arrival[order] = np.arange(len(order))
    names = [table.class_names[label] for label in order]
    return Scenario(table, tasks, arrival[table.labels], names, [name.replace("_", " ") for name in names])


def _class_order(table: ImageTable, settings: DataSettings, seed: int) -> np.ndarray:
    order = np.arange(len(table.class_names))
    if settings.class_order == "shuffled":
        np.random.Generator(np.random.PCG64(seed)).shuffle(order)
    if settings.classes and settings.classes > len(order):
        raise InputError(
            f"data.classes is {settings.classes}, but {settings.source} has only {len(order)} classes. "
            f"Use {len(order)} or fewer."
        )
    order = order[: settings.classes]
    if settings.tasks > len(order):
        raise InputError(
            f"data.tasks is {settings.tasks}, but only {len(order)} classes of {settings.source} are in use. "
            f"Use {len(order)} or fewer."
        )
    return order


def _split_class(table: ImageTable, label: int, settings: DataSettings, seed: int) -> dict[str, np.ndarray]:
    name = table.class_names[label]
    rows = np.array(sorted(np.flatnonzero(table.labels == label), key=lambda row: table.names[row]), dtype=np.int64)
    train, test, unsplit = (rows[table.splits[rows] == split] for split in (TRAIN, TEST, UNSPLIT))
    if len(unsplit):
        train, test = _hold_out(unsplit, settings.test_share, random_for(settings.split_seed, "test", name))
    splits = {"train": train[: settings.train_per_class], "test": test[: settings.test_per_class]}
    if settings.validation:
        chooser = random_for(seed, "validation", name)
        splits["train"], splits["validation"] = _hold_out(splits["train"], settings.validation, chooser)
    for split, members in splits.items():
        if not len(members):
            raise InputError(f"Class {name!r} of {settings.source} has no {split} image. Add some, or remove it.")
    return splits


def _hold_out(rows: np.ndarray, share: float, chooser: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Split rows into (kept, held out), with at least one on each side where there are two."""
    count = min(max(1, round(share * len(rows))), len(rows) - 1)
    held = chooser.permutation(len(rows)) < count
    return rows[~held], rows[held]
