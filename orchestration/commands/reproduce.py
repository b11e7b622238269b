"""`experiments/reproduce.py`: run a table or figure of a paper, and print ours beside the published figures."""

from collections.abc import Sequence
from typing import Any, cast

from cl_core.errors import InputError
from cl_core.settings import NEVER
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.config.layers import Layer, Overrides, override_layer
from orchestration.config.values import as_list
from orchestration.console.terminal import Terminal
from orchestration.devices import device_here
from orchestration.storage.store import Location
from orchestration.storage.study_types import PaperTable
from orchestration.studies.plans import ReproducePlan
from orchestration.studies.reproduce.papers import all_items, find_item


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
    """Train a table's missing runs, and return its `headings` and `rows`. Without an item, list the items."""
    if item is None:
        return _show(["name", "what"], [[found.name, found.title] for found in all_items().values()])
    from orchestration.config.resolve import known_fields
    from orchestration.config.schema import Config
    from orchestration.studies.reproduce.cells import family, plan_cells

    rows, benchmarks = as_list("rows", rows), as_list("benchmarks", benchmarks)
    chosen, own = find_item(item).select(rows, benchmarks, laptop), override_layer(overrides)
    if "data.source" in own.values and len(families := {family(found) for found in chosen.benchmarks}) > 1:
        raise InputError(f"One data.source cannot serve {' and '.join(sorted(families))}. Choose with --benchmarks.")
    free = {key for key, field in known_fields(Config, "cpg").items() if NEVER in field.metadata}
    table = PaperTable(
        item=chosen.name,
        rows=rows,
        benchmarks=benchmarks,
        laptop=laptop,
        changed=[key for key in own.values if key not in free - {"data.source"}],
        cells=plan_cells(chosen, own, as_list("seeds", () if seeds is None else seeds)),
    )
    name = ("laptop-tables" if laptop else "paper-tables") if name is None else name
    executor = executor_for(storage, cluster, no_ray, name)
    if dry_run:
        return _estimate(table, executor.finished_trials(name))
    return cast(dict[str, Any], executor.submit(name, ReproducePlan(table=table)))


def _estimate(table: PaperTable, finished: set[str]) -> dict[str, Any]:
    from orchestration.config.resolve import resolve
    from orchestration.studies.reproduce.cost import CostModel

    configs, costs = {name: resolve([Layer(settings)]) for name, settings in table.runs().items()}, CostModel()
    seconds = {name: costs.seconds(config) for name, config in configs.items() if name not in finished}
    rows = [[name, f"{seconds[name] / 60:,.1f}" if name in seconds else "finished"] for name in configs]
    device = device_here(next((config.device for config in configs.values()), "auto")).type
    closing = (
        f"{len(seconds)} runs are missing. One after another on this machine's {device}, they would take about "
        f"{sum(seconds.values()) / 3600:,.2f} h: an estimate from a few timed steps, "
        "without decoding images or caching features."
    )
    return _show(["run", "estimated minutes"], rows, closing)


def _show(headings: list[str], rows: list[list[str]], closing: str = "") -> dict[str, Any]:
    with Terminal() as terminal:
        terminal.table(headings, rows, figures=bool(closing))
        terminal.say(closing)
    return {"headings": headings, "rows": rows}
