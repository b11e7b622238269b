"""A grid of values and seeds. A sweep keeps its earlier values, so it can only grow."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from cl_core.errors import InputError
from cl_core.settings import first_task_affected
from orchestration.config.layers import Layer, override_layer, plain_key
from orchestration.config.resolve import resolve_each
from orchestration.config.values import as_list
from orchestration.storage.folder import Folder
from orchestration.storage.study_types import Grid
from orchestration.studies.trial import Point

VALIDATION_SHARE = 0.1
_MOST_TRIALS = 10_000


def checked_grid(layers: list[Layer], requested: Mapping[str, Sequence[Any]]) -> Grid:
    """The values as their settings read them, so that `1` and `1.0` are one trial. `seed` is its last key."""
    raw = {plain_key(key): as_list(key, values) for key, values in requested.items()}
    if empty := [key for key, values in raw.items() if not values]:
        raise InputError(f"The sweep has no value for {empty[0]}.")
    if "footing" in raw:
        raise InputError("footing chooses among a recipe's settings and cannot be swept. Run a sweep for each.")
    configs = resolve_each([[*layers, override_layer(point)] for point in _points(raw)])
    grid: Grid = {key: [] for key in [*sorted(raw.keys() - {"seed"}, key=list(raw).index), "seed"]}
    for config in configs:
        for key, value, field in config.leaves():
            if key in grid and first_task_affected(field) == math.inf and key != "data.source":
                raise InputError(f"{key} does not change results, so there is nothing to sweep. Set it as {key}=VALUE.")
            if key in grid and value not in grid[key]:
                grid[key].append(value)
    return grid


def grown(stored: Grid, requested: Grid, sweep: Folder) -> Grid:
    if stored.keys() != requested.keys():
        before, now = (", ".join(grid) for grid in (stored, requested))
        raise InputError(f"{sweep} searches {before}, not {now}. Use another --name.")
    merged = {}
    for key, old in stored.items():
        values = old + [value for value in requested[key] if value not in old]
        if len(old) > 1 and all(isinstance(value, int | float) for value in values) and values != old:
            values.sort(reverse=old[0] > old[-1])
        merged[key] = values
    return merged


def grid_points(grid: Grid) -> list[Point]:
    """The combinations of the values, without the seeds."""
    return _points({key: values for key, values in grid.items() if key != "seed"})


def _points(grid: Grid) -> list[dict[str, Any]]:
    if (size := math.prod(map(len, grid.values()))) > _MOST_TRIALS:
        raise InputError(f"The grid has {size} trials, and a sweep takes at most {_MOST_TRIALS}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
