"""`perennial recipes`, `status` and `report`: the commands that read what is shipped or stored."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.config.catalogue import benchmarks, methods, recipe_names
from orchestration.config.layers import Overrides
from orchestration.console.terminal import Terminal
from orchestration.model.integrity import DESCRIPTION
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import AnyPath, output_path
from orchestration.storage.record import REPORT_PAGE
from orchestration.storage.store import Location


def recipes() -> list[str]:
    """Print the shipped methods and benchmarks, and return the names of all recipes."""
    with Terminal() as terminal:
        terminal.say("A recipe is method/benchmark, such as cpg/digits.")
        terminal.table(
            ["method", "description"], [[name, part.description] for name, part in methods().items()], figures=False
        )
        families: dict[str, list[str]] = {}
        for name, benchmark in benchmarks().items():
            families.setdefault(benchmark.part.description, []).append(name)
        terminal.table(
            ["benchmark", "description"], [[", ".join(names), text] for text, names in families.items()], figures=False
        )
    return recipe_names()


def status(name: str | None = None, *, storage: Location = None, cluster: ClusterChoice = None) -> list[dict[str, Any]]:
    """Print and return a row for everything in the storage or, given a name, for that run or each of its trials."""
    place = executor_for(storage, cluster)
    rows = place.status(name)
    with Terminal() as terminal:
        if not rows:
            terminal.say(f"There is no run in {place} yet. Start one with: perennial run cpg/digits")
            return rows
        terminal.say(f"In {place}:")
        cells = [
            [row["name"], row["state"], row["position"], "-" if (a := row["final_accuracy"]) is None else f"{a:.2f}"]
            for row in rows
        ]
        terminal.table(["name", "state", "position", "final accuracy"], cells, figures=False)
        for row in rows:
            if row["failure"]:
                terminal.say(f"{row['name']}: {row['failure']}")
        if any(row["state"] == "interrupted" for row in rows):
            terminal.say("`perennial resume NAME` continues what was interrupted.")
    return rows


def report(
    names: AnyPath | Sequence[AnyPath],
    *,
    data: AnyPath | None = None,
    overrides: Overrides = (),
    out: AnyPath | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Path:
    """Write the report into `out` (default: `reports/<names>`), and return its page.

    `names` are runs and sweeps, whose report goes to MLflow too. With `data`, it is one model's folder, and the report
    shows its errors on those labelled images and the labels that look wrong. `overrides` are then as in `evaluate`.
    """
    given = [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
    if not given:
        raise InputError("Name at least one run or sweep to report on, or a model and its --data.")
    if data is None:
        _require_runs(given, overrides, storage, cluster)
    elif len(given) > 1:
        raise InputError(f"With --data, name one model's folder, and not {len(given)}. Settings follow --set.")
    elif storage is not None or cluster not in (None, "none"):
        raise InputError("--storage and --cluster would be ignored with --data, which takes a model's folder.")
    path = Path(out) if out else Path("reports", "+".join(Path(name).name for name in given)[:100])
    folder, path = Folder(str(output_path(path))), path.expanduser()
    with Terminal() as terminal:
        try:
            if data is None:
                executor_for(storage, cluster).report(given, folder, terminal)
            else:
                from orchestration.commands.examine import report_on_model  # `status` needs none of its imports

                report_on_model(given[0], os.fspath(data), overrides, folder, terminal)
        except OSError as error:
            raise InputError(f"The report cannot be written to {path}: {error}") from None
        terminal.say(f"Report: {path / REPORT_PAGE}")
    return path / REPORT_PAGE


def _require_runs(names: list[str], overrides: Overrides, storage: Location, cluster: ClusterChoice) -> None:
    if overrides:
        raise InputError("--set would be ignored, because it is for a report on a model. Add --data, or remove it.")
    for name in names:
        is_model = os.access(Path(os.path.expanduser(name), DESCRIPTION), os.F_OK)  # noqa: PTH111 (pathlib raises)
        if is_model and all(row["name"] != name for row in executor_for(storage, cluster).status(None)):
            raise InputError(f"{name} is a model, and its report needs labelled images. Add --data DATA.")
