"""`perennial recipes`, `status` and `report`: the commands that read what is shipped or stored."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.config.catalogue import benchmarks, methods, recipe_names
from orchestration.console.terminal import Terminal
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import output_path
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
    names: str | Sequence[str],
    *,
    out: str | os.PathLike[str] | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Path:
    """Write the report into `out` (default: `reports/<names>`) and to MLflow, and return its page."""
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError("Name at least one run or sweep to report on.")
    path = Path(out) if out else Path("reports", "+".join(Path(name).name for name in names)[:100])
    folder, path = Folder(str(output_path(path))), path.expanduser()
    with Terminal() as terminal:
        try:
            executor_for(storage, cluster).report(names, folder, terminal)
        except OSError as error:
            raise InputError(f"The report cannot be written to {path}: {error}") from None
        terminal.say(f"Report: {path / REPORT_PAGE}")
    return path / REPORT_PAGE
