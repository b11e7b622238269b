"""`perennial sweep`: train a recipe at several values and seeds, and choose on validation data."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cl_core.errors import InputError
from orchestration.admission import existing_record, new_record
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.commands.run import default_name
from orchestration.config.layers import Layer, Overrides, override_layer, plain_key, recipe_layers
from orchestration.config.resolve import explicit_values, resolve
from orchestration.launch.session import open_session
from orchestration.search.grid import checked_grid, grown
from orchestration.search.outcome import SweepResult
from orchestration.search.space import SearchInput, read_search
from orchestration.search.sweep import Sweep
from orchestration.storage.store import Location, Store

VALIDATION_SHARE = 0.1


def sweep(
    recipe: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    search: SearchInput | None = None,
    seeds: Sequence[int | str] | None = None,
    stop_after: Sequence[int | str] = (),
    name: str | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> SweepResult:
    """Train each point of a grid, or of a search with Optuna, for each seed (by default, the recipe's).

    After each task in `stop_after`, the points below the median validation accuracy are stopped. Under a name that
    was used before, earlier values and seeds stay, and only missing trials are trained.
    """
    own = override_layer(overrides)
    layers = [*_with_validation(recipe_layers(recipe)), own]
    axes = {plain_key(key): values for key, values in (grid or {}).items()} | ({} if seeds is None else {"seed": seeds})
    if search is not None and axes.keys() - {"seed"}:
        raise InputError("A sweep takes --grid or --search, not both.")
    space = None if search is None else read_search(search, layers)
    if both := own.values.keys() & {*axes, *(space.space if space else ())}:
        raise InputError(f"{min(both)} is both set and swept. Remove {min(both)}={own.values[min(both)]}.")
    if not all(str(task).isdecimal() for task in stop_after):
        raise InputError(f"--stop-after takes task numbers, not {', '.join(map(str, stop_after))}.")
    settings = explicit_values(layers)
    plan: dict[str, Any] = {
        "settings": settings,
        "grid": checked_grid([Layer(settings)] if space else layers, axes),
        "search": space and space.model_dump(),
        "stop_after": sorted({int(task) for task in stop_after}),
    }
    if name is None:
        endings = ["search"] if space else [key.rpartition(".")[2] for key in plan["grid"]][:-1] or ["seeds"]
        name = "-".join([default_name(recipe), *endings])
    if found := find_cluster(cluster, no_ray, name):
        searched = (plan["search"]["space"] if space else plan["grid"]).get("method.name", [])
        order = {"command": "sweep", "plan": plan}
        return SweepResult(**Remote(found).carry_out(order, name, storage, [settings["method.name"], *searched]))
    return sweep_in(Store(storage), name, plan, no_ray)


def sweep_in(store: Store, name: str, plan: dict[str, Any], no_ray: bool) -> SweepResult:
    with open_session(store, name, no_ray) as session:
        record = existing_record(session.root, "sweep")
        if record:
            before, now = ({**(each["search"] or {}), "points": 0} for each in (record, plan))
            if before != now:
                raise InputError(f"{session.root} has another search. Only its points may change. Use another --name.")
            plan = plan | {"grid": grown(record["grid"], plan["grid"], session.root)}
        record = (record or new_record("sweep") | {"rounds": []}) | plan
        return Sweep(session, record, [Layer(plan["settings"])]).finish()


def _with_validation(recipe: list[Layer]) -> list[Layer]:
    """A recipe is written for a run, which holds nothing out. Only an override can keep it so in a sweep."""
    shares = [Layer({key: layer.values[key]}) for layer in recipe for key in layer.values if key == "data.validation"]
    if shares and resolve(shares).data.validation:
        return recipe
    return [*recipe, Layer({"data.validation": VALIDATION_SHARE})]
