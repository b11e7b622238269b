"""Turns the recipes that a user names into a comparison's entries."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cl_core.errors import InputError
from cl_core.methods import built_in_name, find_method
from orchestration.config.catalogue import Recipe, benchmarks, find_recipe, method_title, methods
from orchestration.config.layers import Layer, plain_key, recipe_layers, shipped_layers
from orchestration.config.resolve import explicit_values, known_fields, resolve
from orchestration.config.schema import Config
from orchestration.config.yaml_text import read_yaml
from orchestration.storage.study_types import Entry, Search
from orchestration.studies.plans import SearchInput
from orchestration.studies.sweep.space import read_search

SHARED_KEYS = ("seed", "data.", "backbone.")
"""The keys in which the recipes of a comparison agree."""
MOST_LEARNING_RATES = 15
RecipeName = str | os.PathLike[str]


def plan_entries(
    recipes: Sequence[RecipeName],
    own: Layer,
    budget: int | None,
    search: SearchInput | None,
    benchmark: str | None = None,
) -> list[Entry]:
    """An entry for each recipe, with those of the user's `own` overrides that have an effect on it."""
    stacks = _stacks(recipes, benchmark or benchmark_of(recipes))
    applicable = {label: _applicable(layers, own) for label, layers in stacks.items()}
    if unused := [key for key in own.values if not any(key in layer.values for layer in applicable.values())]:
        first = next(iter(stacks))
        values = applicable[first].values | {unused[0]: own.values[unused[0]]}
        resolve([*stacks[first], replace(own, values=values)])  # raises the reason
    stacks = {label: [*layers, applicable[label]] for label, layers in stacks.items()}
    configs = {label: resolve(layers) for label, layers in stacks.items()}
    if search is not None:
        searches, budget = _searches(search, stacks, configs, own)
    else:
        searches = {label: _learning_rates(config, budget) for label, config in configs.items() if budget}
    shipped = {label_of(recipe) for recipe in recipes if not (_is_class(recipe) or _is_file(recipe))}
    return [
        Entry(
            label=label,
            title=method_title(label) if label in shipped else None,
            settings=explicit_values(layers),
            needs_own_backbone=bool(layers[0].recipe and layers[0].recipe.needs_own_backbone),
            budget=budget or 0,
            search=searches.get(label),
        )
        for label, layers in stacks.items()
    ]


def label_of(recipe: RecipeName) -> str:
    """A method's, a class's or a file's name. A run's `config.yaml` and a sweep's `best.yaml` take its name."""
    if _is_file(recipe):
        file = Path(recipe).expanduser().absolute()
        return file.parent.name if file.stem in ("config", "best") else file.stem
    if _is_class(recipe):
        return os.fspath(recipe).rpartition(":")[2]
    return os.fspath(recipe).strip().lower().replace("\\", "/").partition("/")[0]


def benchmark_of(recipes: Sequence[RecipeName]) -> str | None:
    """That of the first recipe that has one."""
    shipped = (recipe_layers(recipe)[0].recipe for recipe in recipes if not _is_method(recipe))
    return next((found.benchmark.name for found in shipped if found), None)


def _is_file(recipe: RecipeName) -> bool:
    return os.path.isfile(os.path.expanduser(recipe))  # noqa: PTH111, PTH113 (pathlib raises)


def _is_method(recipe: RecipeName) -> bool:
    return _is_class(recipe) or (os.fspath(recipe).lower() in methods() and not Path(recipe).is_file())


def _is_class(recipe: RecipeName) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", os.fspath(recipe))) and not Path(recipe).is_file()


def _method_layers(method: str, benchmark: str | None) -> list[Layer]:
    """A user's class starts from the recipe of the shipped method that it extends, or else from the benchmark alone."""
    if benchmark is None:
        raise InputError(f"{method} needs a benchmark. Give one recipe as METHOD/BENCHMARK, such as l2p/digits.")
    if benchmark not in benchmarks():
        raise InputError(f"{benchmark!r} is not a benchmark. `perennial recipes` lists them.")
    if not _is_class(method):
        return recipe_layers(f"{method}/{benchmark}")
    base = next(filter(None, map(built_in_name, find_method(method).__mro__)), None)
    recipe = find_recipe(f"{base}/{benchmark}") if base else Recipe([], benchmarks()[benchmark])
    return [*shipped_layers(recipe), Layer({"method.name": method})]


def _stacks(recipes: Sequence[RecipeName], benchmark: str | None) -> dict[str, list[Layer]]:
    """Each recipe's layers by label, with the benchmark's data and backbone in place of its paper's."""
    stacks: dict[str, list[Layer]] = {}
    for recipe in recipes:
        if (label := label_of(recipe)) in stacks:
            raise InputError(f"Two recipes are called {label}. Remove one, or put it in a file of another name.")
        layers = _method_layers(os.fspath(recipe), benchmark) if _is_method(recipe) else recipe_layers(recipe)
        stacks[label] = [
            replace(layer, values={k: v for k, v in layer.values.items() if not k.startswith(SHARED_KEYS)})
            if layer.paper_protocol
            else layer
            for layer in layers
        ]
    return stacks


def _applicable(layers: list[Layer], own: Layer) -> Layer:
    """The overrides that are settings of this recipe's method, and that its other settings do not switch off."""
    fields = known_fields(Config, explicit_values(layers)["method.name"])
    known = {key: value for key, value in own.values.items() if key in fields or not key.startswith("method.")}
    ignored = resolve([*layers, Layer(known)]).all_ignored()
    return replace(own, values={key: value for key, value in known.items() if key not in ignored})


def _learning_rates(config: Config, budget: int) -> Search:
    """The recipe's own learning rate, then 3 times it, a third, 9 times, a ninth, and so on."""
    powers = [(step + 1) // 2 * (1 if step % 2 else -1) for step in range(budget)]
    rates = [float(f"{config.train.lr * 3.0**power:.3g}") if power else config.train.lr for power in powers]
    return Search(space={"train.lr": rates}, points=budget, per_round=budget, sampler_seed=0)


def _searches(
    given: SearchInput, stacks: dict[str, list[Layer]], configs: dict[str, Config], own: Layer
) -> tuple[dict[str, Search], int]:
    """For each recipe, the part of the space whose keys it has. Also the points that each may try."""
    document = read_yaml(Path(given)) if isinstance(given, str | os.PathLike) else given
    document = {plain_key(key): value for key, value in document.items()}
    first = next(iter(stacks.values()))
    if not (isinstance(document.get("space"), dict) and document["space"]):
        read_search(given, first)  # raises the reason
    space = {plain_key(key): axis for key, axis in document["space"].items()}
    for key in space:
        if key.startswith((*SHARED_KEYS, "method.name")):
            raise InputError(f"A comparison cannot search {key}, since its recipes would then differ in it. Remove it.")
        if key in own.values:
            raise InputError(f"{key} is both set and searched. Remove {key}={own.values[key]}.")
        if not any(key in config.in_effect() for config in configs.values()):
            raise InputError(f"The search has {key}, which none of these recipes uses. Remove it.")
    searches = {}
    for label, config in configs.items():
        if axes := {key: axis for key, axis in space.items() if key in config.in_effect()}:
            searches[label] = read_search(document | {"space": axes}, stacks[label])
    return searches, next(iter(searches.values())).points
