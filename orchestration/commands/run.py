"""`perennial run`, `sweep` and `resume`: each turns its arguments into a plan."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.cluster.remote import Remote
from orchestration.commands.place import executor_for
from orchestration.config.inherited import inheritance_warnings
from orchestration.config.layers import Layer, Overrides, override_layer, plain_key, recipe_layers
from orchestration.config.resolve import explicit_values, require_paths, resolve
from orchestration.config.values import as_list
from orchestration.console.terminal import Terminal
from orchestration.execute import Executor
from orchestration.storage.store import Location, require_plain_name
from orchestration.studies.plans import Result, ResumePlan, RunPlan, SearchInput, SweepPlan, SweepResult
from orchestration.studies.sweep.grid import VALIDATION_SHARE, checked_grid
from orchestration.studies.sweep.space import read_search


def run(
    recipe: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    name: str | None = None,
    overwrite: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> dict[str, Any]:
    """Train a recipe, or continue it if `name` was started before. Returns the contents of `results.json`.

    With `overwrite`, what is stored under that name is deleted first.
    """
    layers = [*recipe_layers(recipe), override_layer(overrides)]
    name = default_name(recipe) if name is None else name
    return submit_run(executor_for(storage, cluster, no_ray, name), name, layers, overwrite=overwrite)


def submit_run(
    executor: Executor | Remote, name: str, layers: list[Layer], *, overwrite: bool = False
) -> dict[str, Any]:
    require_plain_name(name)
    config = resolve(layers)  # here, its messages can still name the file that a bad setting came from
    if isinstance(executor, Executor):
        require_paths(config)
    _check_inherited_settings(layers, {})
    plan = RunPlan(settings=explicit_values(layers), validated=config, overwrite=overwrite)
    return cast(dict[str, Any], executor.submit(name, plan))


def sweep(
    recipe: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    search: SearchInput | None = None,
    seeds: Sequence[int | str] | None = None,
    stop_after: Sequence[int | str] = (),
    name: str | None = None,
    overwrite: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> SweepResult:
    """Train each point of a grid, or of a search with Optuna, for each seed (by default, the recipe's).

    After each task in `stop_after`, the points below the median validation accuracy are stopped. Under a name that
    was used before, earlier values and seeds stay, and only missing trials are trained. `overwrite` starts anew.
    """
    own, shipped = override_layer(overrides), recipe_layers(recipe)
    axes = {plain_key(key): values for key, values in (grid or {}).items()} | ({} if seeds is None else {"seed": seeds})
    if search is not None and axes.keys() - {"seed"}:
        raise InputError("A sweep takes --grid or --search, not both.")
    is_here = isinstance(executor_for(storage, cluster, no_ray, name), Executor)
    layers = [*_with_validation(shipped), own]
    space = None if search is None else read_search(search, layers)
    if both := own.values.keys() & {*axes, *(space.space if space else ())}:
        raise InputError(f"{min(both)} is both set and swept. Remove {min(both)}={own.values[min(both)]}.")
    stop_after = as_list("stop_after", stop_after)
    if not all(str(task).isdecimal() for task in stop_after):
        raise InputError(f"--stop-after takes task numbers, not {', '.join(map(str, stop_after))}.")
    settings = explicit_values(layers)
    plan = SweepPlan(
        settings=settings,
        grid=checked_grid([Layer(settings)] if space else layers, axes),
        search=space,
        stop_after=sorted({int(task) for task in stop_after}),
        overwrite=overwrite,
    )
    if is_here:
        require_paths(resolve([Layer(settings | plan.first_point())]))
    _check_inherited_settings(layers, space.space if space else plan.grid)
    if name is None:
        endings = ["search"] if space else [key.rpartition(".")[2] for key in plan.grid][:-1] or ["seeds"]
        name = "-".join([default_name(recipe), *endings])
    return cast(SweepResult, executor_for(storage, cluster, no_ray, name).submit(name, plan))


def resume(
    name: str,
    overrides: Overrides = (),
    *,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool | None = None,
) -> Result:
    """Continue a run, sweep or comparison. Overrides may change only what cannot alter results, as `workers`.

    It uses Ray as the first command did, unless `no_ray` says otherwise or several workers are asked for.
    """
    plan = ResumePlan(overrides=override_layer(overrides).values)
    return executor_for(storage, cluster, no_ray, name).submit(name, plan)


def _check_inherited_settings(layers: list[Layer], swept: dict[str, Any]) -> None:
    with Terminal() as terminal:
        for warning in inheritance_warnings(layers, swept):
            if "method.name" in swept:  # the sweep would choose a winner
                raise InputError(warning)
            terminal.warn(warning)


def default_name(recipe: str | os.PathLike[str]) -> str:
    return Path(recipe).stem if Path(recipe).is_file() else os.fspath(recipe).replace("/", "-")


def _with_validation(recipe: list[Layer]) -> list[Layer]:
    """Add a validation split to a recipe that has none. Only an override can turn it off in a sweep."""
    shares = [Layer({key: layer.values[key]}) for layer in recipe for key in layer.values if key == "data.validation"]
    if shares and resolve(shares).data.validation:
        return recipe
    return [*recipe, Layer({"data.validation": VALIDATION_SHARE})]
