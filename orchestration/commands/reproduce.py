"""`experiments/reproduce.py`: run a table or figure of either paper, and print ours beside the published figures."""

from collections.abc import Sequence
from typing import Any

from cl_core.errors import InputError
from cl_core.settings import NEVER
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.config.layers import Overrides, override_layer
from orchestration.reproduction.papers import all_items, find_item
from orchestration.storage.record import RESULTS
from orchestration.storage.store import Location, Store
from orchestration.terminal import Terminal


def reproduce(
    item: str | None = None,
    overrides: Overrides = (),
    *,
    rows: Sequence[str] = (),
    benchmarks: Sequence[str] = (),
    seeds: Sequence[int | str] | None = None,
    laptop: bool = False,
    dry_run: bool = False,
    name: str | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> dict[str, Any]:
    """Returns the printed table: its `headings` and `rows`. Without an item, that is the list of items."""
    if item is None:
        return _show(["name", "what"], [[found.name, found.title] for found in all_items().values()])
    from orchestration.config.resolve import known_fields
    from orchestration.config.schema import Config
    from orchestration.reproduction.plan import family, plan_cells

    chosen, own = find_item(item).select(rows, benchmarks, laptop), override_layer(overrides)
    if "data.source" in own.values and len(families := {family(found) for found in chosen.benchmarks}) > 1:
        raise InputError(f"One data.source cannot serve {' and '.join(sorted(families))}. Choose with --benchmarks.")
    free = {key for key, field in known_fields(Config, "cpg").items() if NEVER in field.metadata}
    plan: dict[str, Any] = {
        "item": chosen.name,
        "rows": list(rows),
        "benchmarks": list(benchmarks),
        "laptop": laptop,
        "changed": [key for key in own.values if key not in free - {"data.source"}],
        "cells": plan_cells(chosen, own, list(seeds or ())),
    }
    name = ("laptop-tables" if laptop else "paper-tables") if name is None else name
    found = find_cluster(cluster, no_ray, name)
    if dry_run:
        return _estimate(plan, Store(storage), name, Remote(found) if found else None, storage)
    if found:
        methods = [cell["settings"]["method.name"] for cell in plan["cells"]]
        return Remote(found).carry_out({"command": "reproduce", "plan": plan}, name, storage, methods)
    return reproduce_in(Store(storage), name, plan, no_ray)


def reproduce_in(store: Store, name: str, plan: dict[str, Any], no_ray: bool) -> dict[str, Any]:
    from orchestration.launch.session import open_session
    from orchestration.reproduction.running import finish_reproduction

    with open_session(store, name, no_ray) as session:
        return finish_reproduction(session, plan)


def _estimate(
    plan: dict[str, Any], store: Store, name: str, remote: Remote | None, storage: Location
) -> dict[str, Any]:
    from orchestration.launch.machine import device_here
    from orchestration.reproduction.cost import CostModel
    from orchestration.reproduction.running import trials_of

    trials, costs = trials_of(plan, store.folder(name)), CostModel()
    if remote is None:
        finished = {trial.name for trial in trials if trial.folder.has(RESULTS)}
    else:
        started = name in (row["name"] for row in remote.query("status", None, storage))
        finished = {
            r["name"] for r in (remote.query("status", name, storage) if started else ()) if r["state"] == "finished"
        }
    seconds = {trial.name: costs.seconds(trial.config) for trial in trials if trial.name not in finished}
    rows = [[t.name, f"{seconds[t.name] / 60:,.1f}" if t.name in seconds else "finished"] for t in trials]
    device = device_here(trials[0].config.device if trials else "auto").type
    closing = (
        f"{len(seconds)} runs are missing. One after another on this machine's {device}, they would take about "
        f"{sum(seconds.values()) / 3600:,.2f} h: an estimate from a few timed steps, without decoding images."
    )
    return _show(["run", "estimated minutes"], rows, closing)


def _show(headings: list[str], rows: list[list[str]], closing: str = "") -> dict[str, Any]:
    with Terminal() as terminal:
        terminal.table(headings, rows, figures=bool(closing))
        terminal.say(closing)
    return {"headings": headings, "rows": rows}
