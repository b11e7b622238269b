"""Expands a grid of values and seeds into trials. A sweep keeps its earlier values, so it can only grow."""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cl_core.errors import InputError
from cl_core.settings import first_task_affected
from orchestration.admission import Run
from orchestration.config.layers import Layer, override_layer, plain_key
from orchestration.config.resolve import resolve_each
from orchestration.config.schema import Config
from orchestration.reporting.trials import show_value
from orchestration.storage.folder import Folder
from orchestration.storage.record import trial_folder

Grid = dict[str, list[Any]]
_MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Trial(Run):
    values: dict[str, Any]
    """What is searched, by key. The seed is not among them."""


def checked_grid(layers: list[Layer], requested: Mapping[str, Sequence[Any]]) -> Grid:
    """The values as their settings read them, so that `1` and `1.0` are one trial. `seed` is its last key."""
    raw = {plain_key(key): list(values) for key, values in requested.items()}
    if empty := [key for key, values in raw.items() if not values]:
        raise InputError(f"The sweep has no value for {empty[0]}.")
    if "footing" in raw:
        raise InputError("footing chooses among a recipe's settings and cannot be swept. Run a sweep for each.")
    configs = _configs(layers, raw)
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


def grid_trials(layers: list[Layer], grid: Grid, sweep: Folder) -> list[Trial]:
    points = _points(grid)
    return [trial_at(point, config, sweep) for point, config in zip(points, _configs(layers, grid), strict=True)]


def trial_at(point: dict[str, Any], config: Config, sweep: Folder) -> Trial:
    endings = [key.rpartition(".")[2] for key in point]
    labels = endings if len(set(endings)) == len(endings) else list(point)
    text = ",".join(f"{label}={show_value(value)}" for label, value in zip(labels, point.values(), strict=True))
    # The name is also a folder's, on file systems that may ignore case.
    name = re.sub(r"[^a-z0-9_.,=+-]", "_", text.lower())[:100]
    if name != text:
        name += "-" + hashlib.sha256(text.encode()).hexdigest()[:8]
    return Trial(name, trial_folder(sweep, name), config, {key: point[key] for key in point if key != "seed"})


def _points(grid: Grid) -> list[dict[str, Any]]:
    if (size := math.prod(map(len, grid.values()))) > _MOST_TRIALS:
        raise InputError(f"The grid has {size} trials, and a sweep takes at most {_MOST_TRIALS}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _configs(layers: list[Layer], grid: Grid) -> list[Config]:
    return resolve_each([[*layers, override_layer(point)] for point in _points(grid)])
