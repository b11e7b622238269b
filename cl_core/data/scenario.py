"""Cuts an image table into tasks, each with its training, validation and test images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cl_core.data.digests import image_digests
from cl_core.data.progress import Report, unreported
from cl_core.data.schedule import class_arrivals, class_order, domain_arrivals, domain_column, domains_in_use, parts_of
from cl_core.data.settings import DataSettings
from cl_core.data.sources import open_source
from cl_core.data.splitting import (
    Cell,
    Rows,
    by_class,
    held_out_by_pixels,
    split_rows,
    training_on_validation,
    unsplit_as_training,
)
from cl_core.data.stream import stream_pieces
from cl_core.data.table import UNSPLIT, ImageTable
from cl_core.data.text import counted
from cl_core.data.thinning import few_shot, long_tailed
from cl_core.errors import InputError

_MOST_NAMED = 10


@dataclass(frozen=True)
class Task:
    index: int
    """Counted from 0."""
    classes: range
    """Its labels. Classes are numbered in the order in which they arrive. Tasks that are domains all have the same.

    Where classes recur, and in an update that mixes known classes with others, they are all labels so far. An update
    of a single known class has an empty range."""
    rows: dict[str, np.ndarray]
    """Its rows of the image table, under `train`, `test` and, if any are held out, `validation`.

    Where tasks are domains and others are held out for testing, all tasks have the very same `test` array. Where
    classes recur, a later task may have no test image."""
    name: str | None = None
    """Its domain, its source, or its name in a manifest."""
    present: tuple[int, ...] | None = None
    """Where classes recur, those of its `classes` that it has training images of."""
    online: bool = False
    """Whether it is a piece of a stream, whose training images come once and in their order."""

    @property
    def labels(self) -> Sequence[int]:
        """Those that it teaches."""
        return self.classes if self.present is None else self.present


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
    held_out: np.ndarray | None = None
    """With `data.learn_all`, the rows that train no weight. They are training rows, or else the test rows."""

    def learned_last(self) -> np.ndarray:
        """The test rows that the model learns once it has been tested."""
        return np.zeros(0, np.int64) if self.held_out is None else np.setdiff1d(self.held_out, self._training_rows())

    def learned_rows(self) -> np.ndarray:
        """All that the final model has learned."""
        return np.concatenate([self._training_rows(), self.learned_last()])

    def _training_rows(self) -> np.ndarray:
        return np.concatenate([task.rows["train"] for task in self.tasks])


def load_scenario(settings: DataSettings, seed: int, report: Report = unreported) -> Scenario:
    return build_scenario(open_source(settings, report), settings, seed)


def build_scenario(table: ImageTable, settings: DataSettings, seed: int) -> Scenario:
    require_readable(table, settings)
    if settings.learn_all:
        return _all_images(training_on_validation(unsplit_as_training(table)), settings, seed)
    deal = {"classes": _class_tasks, "domains": _domain_tasks, "stream": _stream_tasks}[settings.scenario]
    return numbered(table, *deal(table, settings, seed))


def require_readable(table: ImageTable, settings: DataSettings) -> None:
    if table.unreadable and settings.unreadable == "refuse":
        raise InputError(describe_unreadable(table, _MOST_NAMED))


def numbered(table: ImageTable, order: list[int], tasks: list[Task]) -> Scenario:
    """The scenario in which the table's classes arrive in this order."""
    arrival = np.full(len(table.class_names), -1)
    arrival[order] = np.arange(len(order))
    names = [table.class_names[label] for label in order]
    texts = [table.class_texts.get(name, name).replace("_", " ") for name in names]
    return Scenario(table, tasks, arrival[table.labels], names, texts)


def describe_unreadable(table: ImageTable, most: int | None = None) -> str:
    lines = [f"  {table.images.where(row)}: {reason}" for row, reason in sorted(table.unreadable.items())[:most]]
    if more := len(table.unreadable) - len(lines):
        lines.append(f"  and {more:,} more, which `perennial check` lists")
    heading = f"{counted(len(table.unreadable), 'image')} cannot be read. Repair or remove them, or set"
    return "\n".join([f"{heading} data.unreadable=skip:", *lines])


def _class_tasks(table: ImageTable, settings: DataSettings, seed: int) -> tuple[list[int], list[Task]]:
    arrivals, recurs = class_arrivals(table, settings, seed), parts_of(table, settings)
    cells = [[(label, arrival.part if recurs else None) for label in arrival.members] for arrival in arrivals]
    order = list(dict.fromkeys(label for arrival in arrivals for label in arrival.members))
    splits = _splits(table, settings, order, seed)
    splits["train"] = few_shot(table, splits["train"], [cell for own in cells[1:] for cell in own], settings, seed)
    if recurs:
        _require_every_class(table, settings, order, splits)
        dealt = [{split: _rows_of(found, own) for split, found in splits.items()} for own in cells]
        return _recurring_tasks(table, settings, dealt, [arrival.name for arrival in arrivals])
    tasks, first = [], 0
    for index, arrival in enumerate(arrivals):
        rows = {split: _gather(table, settings, split, splits[split], arrival.members) for split in splits}
        tasks.append(Task(index, range(first, first + len(arrival.members)), rows, arrival.name))
        first += len(arrival.members)
    return order, tasks


def _stream_tasks(table: ImageTable, settings: DataSettings, seed: int) -> tuple[list[int], list[Task]]:
    order = class_order(table, settings, seed)
    splits = _splits(table, settings, order, seed)
    _require_every_class(table, settings, order, splits)
    pieces = stream_pieces(table, settings, splits, order, seed)
    order, tasks = _recurring_tasks(table, settings, pieces, [None] * len(pieces))
    return order, [replace(task, online=True) for task in tasks]


def _recurring_tasks(
    table: ImageTable, settings: DataSettings, dealt: list[dict[str, np.ndarray]], names: Sequence[str | None]
) -> tuple[list[int], list[Task]]:
    """From each task's rows by split. Classes are numbered as their first training images arrive."""
    arrival: dict[int, int] = {}
    tasks = []
    for index, (rows, name) in enumerate(zip(dealt, names, strict=True)):
        if empty := [split for split, own in rows.items() if not len(own) and (split == "train" or not index)]:
            raise InputError(f"The task {name!r} of {settings.origin} has no {empty[0]} image. Give it some.")
        present = {arrival.setdefault(label, len(arrival)) for label in table.labels[rows["train"]].tolist()}
        if early := sorted(set(table.labels[np.concatenate(list(rows.values()))].tolist()) - arrival.keys()):
            raise InputError(
                f"The task {name!r} of {settings.origin} tests the class {table.class_names[early[0]]!r}, which only "
                "a later task teaches. Move its test images there."
            )
        tasks.append(Task(index, range(len(arrival)), rows, name, tuple(sorted(present))))
    return list(arrival), tasks


def _splits(table: ImageTable, settings: DataSettings, order: list[int], seed: int) -> dict[str, Rows]:
    """Validation images are held out before any are left out, so that a rare class has as many as the others."""
    splits = split_rows(table, settings, order, seed)
    return splits | {"train": long_tailed(table, splits["train"], order, settings, seed)}


def _require_every_class(table: ImageTable, settings: DataSettings, order: list[int], splits: dict[str, Rows]) -> None:
    for split, cells in splits.items():
        rows = by_class(cells)
        if missing := [label for label in order if not len(rows.get(label, ()))]:
            raise InputError(_describe_missing(table, settings, split, missing[0], ()))


def _rows_of(cells: Rows, keys: list[Cell]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *(cells[key] for key in keys if key in cells)])


def _all_images(table: ImageTable, settings: DataSettings, seed: int) -> Scenario:
    """One task. A class needs no test image, and a test image that repeats a training image is left out."""
    order = class_arrivals(table, settings, seed)[0].members
    uncut = settings.model_copy(update=DataSettings().model_dump(include={"test_share", "split_seed"}))
    cells = split_rows(table, uncut, order, seed)
    train = _gather(table, settings, "train", cells["train"], order)
    test, held = np.concatenate([train[:0], *cells["test"].values()]), held_out_by_pixels(table, train, settings)
    test, held_out = test[~np.isin(image_digests(table, test)[:, 0], image_digests(table, train)[:, 0])], train[held]
    if not len(test):
        train, test = train[~held], held_out
    if not len(test):
        raise InputError(f"{settings.origin} has no class with two different images, so none can be tested. Add some.")
    scenario = numbered(table, order, [Task(0, range(len(order)), {"train": train, "test": test})])
    return replace(scenario, held_out=held_out)


def _domain_tasks(table: ImageTable, settings: DataSettings, seed: int) -> tuple[list[int], list[Task]]:
    arrivals, order = domain_arrivals(table, settings), class_order(table, settings, seed)
    splits = _splits(table, settings, order, seed)
    held_out = domains_in_use(table, settings)[1]
    shared = {"test": _gather(table, settings, "test", splits["test"], order, held_out)} if held_out else {}
    tasks = []
    for index, arrival in enumerate(arrivals):
        rows = {
            split: shared[split] if split in shared else _gather(table, settings, split, cells, order, arrival.members)
            for split, cells in splits.items()
        }
        tasks.append(Task(index, range(len(order)), rows, arrival.name))
    return order, tasks


def _gather(
    table: ImageTable, settings: DataSettings, split: str, cells: Rows, classes: list[int], domains: Sequence[int] = ()
) -> np.ndarray:
    parts = []
    for label in classes:
        keys: list[Cell] = [(label, domain) for domain in domains] or [(label, None)]
        found = [cells[key] for key in keys if len(cells.get(key, ()))]
        if not found:
            raise InputError(_describe_missing(table, settings, split, label, domains))
        parts += found
    return np.concatenate(parts)


def _describe_missing(table: ImageTable, settings: DataSettings, split: str, label: int, domains: Sequence[int]) -> str:
    where = " or ".join(repr(domain_column(table, settings).names[domain]) for domain in domains)
    is_cut = split == "validation" or (split == "test" and UNSPLIT in table.splits and not settings.test_domains)
    return (
        f"Class {table.class_names[label]!r} of {settings.origin} has no {split} image"
        + (f" in the domain {where}" if where else "")
        + (": it takes two different images to hold one out" if is_cut else "")
        + ". Add some, or remove the class."
    )
