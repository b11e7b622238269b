"""`perennial run`: learn one sequence of tasks."""

import os
from pathlib import Path
from typing import Any

from orchestration.admission import Run, check_runs, with_tasks_counted, write_record
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.config.layers import Layer, Overrides, override_layer, recipe_layers
from orchestration.config.resolve import explicit_values, resolve
from orchestration.config.schema import Config
from orchestration.errors import TrainingFailed
from orchestration.launch.job import Job
from orchestration.launch.session import Session, Stage, open_session
from orchestration.storage.record import RunState
from orchestration.storage.store import Location, Store


def run(
    recipe: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    name: str | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> dict[str, Any]:
    """Train a recipe, or go on with it if `name` was started before. Returns the contents of `results.json`."""
    layers = [*recipe_layers(recipe), override_layer(overrides)]
    method, settings = resolve(layers).method.name, explicit_values(layers)
    name = default_name(recipe) if name is None else name
    if found := find_cluster(cluster, no_ray, name):
        return Remote(found).carry_out({"command": "run", "settings": settings}, name, storage, [method])
    return run_in(Store(storage), name, settings, no_ray)


def run_in(store: Store, name: str, settings: dict[str, Any], no_ray: bool) -> dict[str, Any]:
    with open_session(store, name, no_ray) as session:
        return finish_run(session, resolve([Layer(settings)]))


def default_name(recipe: str | os.PathLike[str]) -> str:
    return Path(recipe).stem if Path(recipe).is_file() else os.fspath(recipe).replace("/", "-")


def finish_run(session: Session, config: Config) -> dict[str, Any]:
    (this,) = with_tasks_counted([Run(session.name, session.root, config)])
    (record,) = check_runs([this], session.terminal.warn)
    job = Job("", this.config.nested(), session.root, session.root)
    session.train([Stage("layout", [job], config, 1)], lambda: write_record(this, record | {"no_ray": session.no_ray}))
    state = RunState.of(session.root)
    if state.results:
        _show(session, state.results)
    session.tracker.sync(final=True)
    if not state.results:
        raise TrainingFailed(f"{session.name} failed: {state.failure}")
    return state.results


def _show(session: Session, results: dict[str, Any]) -> None:
    splits = {"test": results} | ({"validation": results["validation"]} if results["validation"] else {})
    figures = {
        "final_accuracy": "final accuracy",
        "average_incremental_accuracy": "average incremental accuracy",
        "forgetting": "forgetting",
    }
    rows = [
        [split, *("undefined" if found[key] is None else f"{found[key]:.2f}" for key in figures)]
        for split, found in splits.items()
    ]
    session.terminal.table(["%", *figures.values()], rows)
    session.terminal.say(f"Results: {session.store.shown(session.name)}/results.json")
    session.say_where_to_look()
