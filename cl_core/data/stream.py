"""Si-Blurry (Moon et al., ICCV 2023): the order in which an online stream brings its images."""

import math

import numpy as np

from cl_core.data.settings import DataSettings
from cl_core.data.splitting import Rows, by_class
from cl_core.data.table import ImageTable
from cl_core.data.text import counted
from cl_core.errors import InputError
from cl_core.seeding import random_for

_TESTED_EVERY, _FEWEST_TESTS = 1000, 10


def stream_pieces(
    table: ImageTable, settings: DataSettings, splits: dict[str, Rows], order: list[int], seed: int
) -> list[dict[str, np.ndarray]]:
    """Each piece's rows by split. A class's held-out images belong to the piece that first shows it."""
    waiting, random = {split: by_class(cells) for split, cells in splits.items()}, random_for(seed, "stream")
    train = waiting.pop("train")
    if listed := table.tasks or table.sources:
        if keys := settings.changed("phases", "disjoint_share", "blurry_share"):
            raise InputError(f"data.{keys[0]} would be ignored, because {settings.origin} gives the phases. Remove it.")
        rows = np.concatenate(list(train.values()))
        phases = [rows[listed.codes[rows] == phase] for phase in range(len(listed.names))]
    else:
        phases = si_blurry([train[label] for label in order], settings, random)
    stream = np.concatenate([random.permutation(rows) for rows in phases])
    length = len(stream) + sum(map(len, waiting.get("validation", {}).values()))  # a sweep gets as many pieces
    automatic = min(max(_FEWEST_TESTS, round(length / _TESTED_EVERY)), len(stream))
    if (count := automatic if settings.tasks == "auto" else settings.tasks) > len(stream):
        raise InputError(f"data.tasks is {count}, but the stream has only {counted(len(stream), 'image')}. Use fewer.")
    pieces = []
    for rows in np.array_split(stream, count):
        shown = dict.fromkeys(table.labels[rows].tolist())
        held = {split: [own.pop(label) for label in shown if label in own] for split, own in waiting.items()}
        pieces.append({"train": rows} | {split: np.concatenate([rows[:0], *parts]) for split, parts in held.items()})
    return pieces


def si_blurry(classes: list[np.ndarray], settings: DataSettings, random: np.random.Generator) -> list[np.ndarray]:
    """The rows of each phase, from those of each class in the class order. A phase may be empty."""
    phases = settings.phases
    disjoint_count = _share_of(len(classes), settings.disjoint_share) // phases * phases
    disjoint, blurry = (
        [np.concatenate([classes[0][:0], *group[start:stop]]) for start, stop in _cut(len(group), phases, random)]
        for group in (classes[:disjoint_count], classes[disjoint_count:])
    )
    # Each phase gives a random quota to the pool, as far as it can, and takes as many back while the pool lasts.
    quotas = _cut(_share_of(sum(map(len, blurry)), settings.blurry_share), phases, random)
    given, kept = zip(
        *(
            np.split(random.permutation(rows), [stop - start])
            for rows, (start, stop) in zip(blurry, quotas, strict=True)
        ),
        strict=True,
    )
    pool = random.permutation(np.concatenate(given))
    taken = [pool[start:stop] for start, stop in quotas]
    return [np.concatenate(parts) for parts in zip(disjoint, kept, taken, strict=True)]


def _share_of(count: int, share: float) -> int:
    return math.floor(round(count * share, 9))


def _cut(count: int, parts: int, random: np.random.Generator) -> list[tuple[int, int]]:
    """The starts and ends of so many parts of `count` things, divided at random points."""
    points = np.sort(random.integers(max(1, count), size=parts - 1)).tolist()
    return list(zip([0, *points], [*points, count], strict=True))
