"""Si-Blurry (Moon et al., ICCV 2023): the order in which an online stream brings its images."""

import math

import numpy as np

from cl_core.data.settings import DataSettings


def si_blurry(by_class: list[np.ndarray], settings: DataSettings, random: np.random.Generator) -> list[np.ndarray]:
    """The rows of each phase, from those of each class in the class order. A phase may be empty."""
    phases = settings.phases
    disjoint_count = _share_of(len(by_class), settings.disjoint_share) // phases * phases
    disjoint, blurry = (
        [np.concatenate([by_class[0][:0], *classes[start:stop]]) for start, stop in _cut(len(classes), phases, random)]
        for classes in (by_class[:disjoint_count], by_class[disjoint_count:])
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
