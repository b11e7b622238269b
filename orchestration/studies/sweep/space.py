"""A search space, and the points that Optuna proposes in it."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from cl_core.errors import InputError
from orchestration.config.layers import Layer, plain_key
from orchestration.config.yaml_text import read_yaml
from orchestration.storage.study_types import Range, Search
from orchestration.studies.plans import SearchInput
from orchestration.studies.sweep.grid import checked_grid
from orchestration.studies.trial import Point

_ATTEMPTS_PER_POINT = 30
_MOST_REPEATS_IN_A_ROW = 1000
"""After so many known points, a space counts as used up."""


class _RequestedSearch(Search):
    """A search within the limits. One that is stored already opens whatever it holds."""

    points: Annotated[int, Field(gt=0, le=10**6)] = Search.model_fields["points"].default
    per_round: Annotated[int, Field(gt=0, le=1000)] = Search.model_fields["per_round"].default


def propose(search: Search, history: list[tuple[Point, float | None]]) -> list[Point]:
    """Propose the next round, from the points so far and their accuracy, which is None for a stopped one.

    It is empty when the search is over, or has run out of new points.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: _distribution(axis) for key, axis in search.space.items()}
    seed = (search.sampler_seed * 100_003 + len(history)) % 2**32
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(4, search.per_round))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for point, accuracy in history:
        state = optuna.trial.TrialState.PRUNED if accuracy is None else optuna.trial.TrialState.COMPLETE
        params = {key: _encode(search.space[key], value) for key, value in point.items()}
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=distributions, value=accuracy, state=state)
        )
    known, proposed = [point for point, _ in history], list[Point]()
    wanted = min(search.per_round, search.points - len(history))
    repeats = 0
    for asked in range(1, _ATTEMPTS_PER_POINT * wanted + 1):
        params = study.ask(distributions).params
        point = {key: _decode(axis, params[key]) for key, axis in search.space.items()}
        repeats = repeats + 1 if point in known or point in proposed else 0
        if repeats:
            study.sampler = optuna.samplers.RandomSampler(seed := seed // 2 + len(history) + asked)
        else:
            proposed.append(point)
        if len(proposed) == wanted or repeats == _MOST_REPEATS_IN_A_ROW:
            break
    return proposed


def read_search(given: SearchInput, layers: list[Layer]) -> Search:
    """The search with its values as their settings read them. Every corner of the space must be a valid config."""
    origin = "The search" if isinstance(given, Mapping) else os.fspath(given)
    document = given if isinstance(given, Mapping) else read_yaml(Path(given))
    try:
        search = _RequestedSearch.model_validate(
            {plain_key(key): value for key, value in document.items()}, extra="forbid"
        )
    except ValidationError as error:
        where = error.errors()[0]["loc"]
        if where[0] == "space" and len(where) > 1:
            raise InputError(f"{origin}: {where[1]} needs a list of values, or low and high (and log).") from None
        raise InputError(f"{origin}: {where[0]}: {error.errors()[0]['msg']}. Its keys are {_KEYS}.") from None
    axes = {plain_key(key): axis for key, axis in search.space.items()}
    if not axes or "seed" in axes:
        raise InputError(f"{origin} must search at least one setting, and not the seed. Give seeds with --seeds.")
    corners = checked_grid(layers, {k: [a.low, a.high] if isinstance(a, Range) else a for k, a in axes.items()})
    space: dict[str, list[Any] | Range] = {}
    for key, axis in axes.items():
        space[key] = values = corners[key]
        if isinstance(axis, Range):
            numbers = len(values) == 2 and all(type(value) in (int, float) for value in values)
            if not numbers or values[0] >= values[1] or (axis.log and values[0] <= 0):
                raise InputError(f"{origin}: the range of {key} needs numbers with low < high, and low > 0 for log.")
            space[key] = Range(low=values[0], high=values[1], log=axis.log)
    return Search.model_validate(dict(search) | {"space": space})  # every field is set, so the record has them all


_KEYS = ", ".join(Search.model_fields)


def _distribution(axis: list[Any] | Range) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(axis, list):  # by position, since a value may itself be a list
        return CategoricalDistribution(range(len(axis)))
    return (IntDistribution if isinstance(axis.low, int) else FloatDistribution)(axis.low, axis.high, log=axis.log)


def _encode(axis: list[Any] | Range, value: Any) -> Any:
    return axis.index(value) if isinstance(axis, list) else value


def _decode(axis: list[Any] | Range, drawn: Any) -> Any:
    if isinstance(axis, list):
        return axis[drawn]
    # Three digits tell points apart, and keep their names and the winning recipe readable.
    scale = drawn if axis.log else axis.high - axis.low
    rounded = drawn if isinstance(drawn, int) else round(drawn, 2 - math.floor(math.log10(scale)))
    return min(max(rounded, axis.low), axis.high)
