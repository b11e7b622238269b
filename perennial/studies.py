"""The commands that train, and those that look after runs. They print progress and warnings, and return the rest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orchestration
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.run import default_name
from orchestration.config.layers import Overrides
from orchestration.console.terminal import quietly
from orchestration.storage.outputs import AnyPath
from orchestration.storage.store import Location
from orchestration.studies.plans import Result, SearchInput, SweepResult
from perennial.method_classes import MethodNames
from perennial.results import Comparison, Place, Run, Status, Sweep, Table

if TYPE_CHECKING:
    from cl_core.data.scenario import Scenario
    from cl_core.methods.contract import Method


@quietly()
def run(
    recipe: AnyPath,
    overrides: Overrides = (),
    *,
    name: str | None = None,
    overwrite: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> Run:
    """Train a recipe on its sequence of tasks, or continue the run of that `name`."""
    named = MethodNames()
    overrides = named(overrides)
    where = _where(storage, cluster, no_ray or named.only_here)
    results = orchestration.run(recipe, overrides, name=name, overwrite=overwrite, **where)
    return Run.of(default_name(recipe) if name is None else name, _place(where), results)


@quietly()
def sweep(
    recipe: AnyPath,
    overrides: Overrides = (),
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    search: SearchInput | None = None,
    seeds: Sequence[int] | None = None,
    stop_after: Sequence[int] = (),
    name: str | None = None,
    overwrite: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> Sweep:
    """Train each point of a `grid`, or of a `search` with Optuna, for each seed, and choose on validation images.

    After each task in `stop_after`, the weaker half of the points is stopped.
    """
    named = MethodNames()
    overrides, points = named(overrides), named({"grid": grid, "search": search})
    where = _where(storage, cluster, no_ray or named.only_here)
    found = orchestration.sweep(
        recipe, overrides, **points, seeds=seeds, stop_after=stop_after, name=name, overwrite=overwrite, **where
    )
    return Sweep(found.name, _place(where), found.chosen, found.trials)


@quietly()
def compare(
    recipes: "Sequence[AnyPath | type[Method]]",
    overrides: Overrides = (),
    *,
    benchmark: str | None = None,
    seeds: Sequence[int] | None = None,
    baseline: "str | type[Method] | None" = None,
    budget: int | None = None,
    search: SearchInput | None = None,
    columns: Sequence[str] | None = None,
    name: str | None = None,
    overwrite: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> Comparison:
    """Train several recipes on the same data, backbone and seeds.

    A method's name or class takes the `benchmark`: by default another recipe's, or `custom` with a `data.source`.
    `budget` first tries so many learning rates for each on validation images, and `search` the points of a space.
    """
    named = MethodNames()
    given = named({"recipes": recipes, "overrides": overrides, "baseline": baseline})
    where = _where(storage, cluster, no_ray or named.only_here)
    found = orchestration.compare(
        **given,
        benchmark=benchmark,
        seeds=seeds,
        budget=budget,
        search=search,
        columns=columns,
        name=name,
        overwrite=overwrite,
        **where,
    )
    return _comparison(found, _place(where))


@quietly()
def reproduce(
    table: str | None = None,
    overrides: Overrides = (),
    *,
    rows: Sequence[str] = (),
    benchmarks: Sequence[str] = (),
    seeds: Sequence[int] | None = None,
    laptop: bool = False,
    dry_run: bool = False,
    name: str | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> Table:
    """Train a paper's table, and return ours beside the published figures. Without a `table`, list them."""
    where = _where(storage, cluster, no_ray)
    found = orchestration.reproduce(
        table,
        overrides,
        rows=rows,
        benchmarks=benchmarks,
        seeds=seeds,
        laptop=laptop,
        dry_run=dry_run,
        name=name,
        **where,
    )
    return Table(found["headings"], found["rows"])


@quietly()
def resume(
    name: str,
    overrides: Overrides = (),
    *,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool | None = None,
) -> Run | Sweep | Comparison | Table:
    """Continue what has this name or, if it is finished, return it. Overrides may not change its results."""
    where = _where(storage, cluster, no_ray)
    found: Result = orchestration.resume(name, overrides, **where)
    if isinstance(found, SweepResult):
        return Sweep(name, _place(where), found.chosen, found.trials)
    if "final_accuracy" in found:
        return Run.of(name, _place(where), found)
    return _comparison(found, _place(where)) if "runs" in found else Table(found["headings"], found["rows"])


@quietly()
def check(recipe: AnyPath, overrides: Overrides = ()) -> "Scenario":
    """Read a recipe and its data, and train nothing. The result has the `class_names` and the `tasks`."""
    return orchestration.check(recipe, MethodNames()(overrides))


@quietly()
def recipes() -> list[str]:
    """The shipped recipes, as `method/benchmark`."""
    return orchestration.recipes()


@quietly()
def status(name: str | None = None, *, storage: Location = None, cluster: ClusterChoice = None) -> list[Status]:
    """Where everything in the storage stands or, given a name, that run or each of its trials."""
    return [Status(**row) for row in orchestration.status(name, storage=storage, cluster=cluster)]


@quietly()
def report(
    names: AnyPath | Sequence[str],
    *,
    data: AnyPath | None = None,
    overrides: Overrides = (),
    out: AnyPath | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Path:
    """Write tables and figures for runs and sweeps or, with `data`, a page on a model's errors. Returns the page."""
    return orchestration.report(names, data=data, overrides=overrides, out=out, storage=storage, cluster=cluster)


@quietly()
def delete(names: str | Sequence[str], *, storage: Location = None, cluster: ClusterChoice = None) -> None:
    """Delete runs, sweeps, comparisons or `COMPARISON/RECIPE`, in the storage and in MLflow."""
    orchestration.delete(names, storage=storage, cluster=cluster)


def ui(
    *, port: int | None = None, browser: bool = True, storage: Location = None, cluster: ClusterChoice = None
) -> None:
    """Serve MLflow's interface on this machine, until interrupted."""
    orchestration.ui(port=port, browser=browser, storage=storage, cluster=cluster)


def upload(folder: AnyPath, *, cluster: ClusterChoice = None) -> str:
    """Copy a folder to every host of the cluster, and return its path there."""
    return orchestration.upload(folder, cluster=cluster)


def _where(storage: Location, cluster: ClusterChoice, no_ray: bool | None) -> dict[str, Any]:
    return {"storage": storage, "cluster": cluster, "no_ray": no_ray}


def _place(where: dict[str, Any]) -> Place:
    """What trained without Ray is on this machine, even if a cluster is up."""
    return Place(where["storage"], "none" if where["no_ray"] else where["cluster"])


def _comparison(found: dict[str, Any], place: Place) -> Comparison:
    table = Table(found["headings"], found["rows"])
    return Comparison(found["comparison"], place, table, found["runs"], found["chosen"], found["latex"])
