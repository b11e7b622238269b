"""`perennial compare`: train several recipes on the same data, backbone, class order and seeds."""

import os
from collections.abc import Sequence
from typing import Any, cast

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.config.layers import Layer, Overrides, override_layer
from orchestration.config.resolve import require_paths, resolve
from orchestration.config.values import as_list
from orchestration.execute import Executor
from orchestration.reporting.columns import chosen_columns
from orchestration.storage.store import Location
from orchestration.studies.compare.entries import MOST_LEARNING_RATES, benchmark_of, label_of, plan_entries
from orchestration.studies.plans import ComparePlan, SearchInput


def compare(
    recipes: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    overrides: Overrides = (),
    *,
    benchmark: str | None = None,
    seeds: Sequence[int | str] | None = None,
    baseline: str | None = None,
    columns: Sequence[str] | None = None,
    budget: int | None = None,
    search: SearchInput | None = None,
    name: str | None = None,
    overwrite: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> dict[str, Any]:
    """Train each recipe with each seed, and write one table and report.

    Under a name that was used before, recipes and seeds are added, and only missing runs are trained. `budget` tries
    so many learning rates for each recipe on validation images first, and `search` the points of a space. `columns`
    are those of the LaTeX table.

    Returns the table's `headings`, `rows` and `latex`, the figures of each of the `runs`, and what a search has
    `chosen`.
    """
    recipes = [recipes] if isinstance(recipes, str | os.PathLike) else list(recipes)
    own = override_layer(overrides)
    if not recipes:
        raise InputError("Name the recipes to compare, such as cpg/digits l2p/digits.")
    if "method.name" in own.values:
        raise InputError("method.name would give every recipe the same method. Put it in a recipe file, and name that.")
    if seeds is not None and "seed" in own.values:
        raise InputError(f"seed is given twice. Remove seed={own.values['seed']}.")
    if budget is not None and search is not None:
        raise InputError("A comparison takes --budget or --search, not both. A search's `points` are its budget.")
    if budget is not None and not 2 <= budget <= MOST_LEARNING_RATES:
        raise InputError(f"--budget is {budget}, but it should be from 2 to {MOST_LEARNING_RATES} learning rates.")
    benchmark = benchmark or benchmark_of(recipes) or ("custom" if "data.source" in own.values else None)
    asked = [own.values["seed"]] if "seed" in own.values else as_list("seeds", () if seeds is None else seeds)
    plan = ComparePlan(
        entries=plan_entries(recipes, own, budget, search, benchmark),
        seeds=[resolve([Layer({"seed": seed})]).seed for seed in asked],
        baseline=baseline and label_of(baseline),
        columns=None if columns is None else chosen_columns(as_list("columns", columns)),
        overwrite=overwrite,
    )
    if name is None:
        shipped = benchmark_of(recipes[:1]) if os.access(recipes[0], os.F_OK) else benchmark
        name = f"compare-{shipped or plan.entries[0].label}"
    executor = executor_for(storage, cluster, no_ray, name)
    if isinstance(executor, Executor):
        for settings in plan.recipes():
            require_paths(resolve([Layer(settings)]))
    return cast(dict[str, Any], executor.submit(name, plan))
