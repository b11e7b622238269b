"""`perennial status`: where each run and sweep stands."""

from typing import Any

from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.storage.status import status_rows
from orchestration.storage.store import Location, Store
from orchestration.terminal import Terminal


def status(name: str | None = None, *, storage: Location = None, cluster: ClusterChoice = None) -> list[dict[str, Any]]:
    """A row for everything in the storage or, given a name, for that run or each trial of that sweep."""
    if found := find_cluster(cluster):
        rows, place = Remote(found).query("status", name, storage), f"the cluster {found.name} at {found.head}"
    else:
        rows, place = status_rows(store := Store(storage), name), str(store.root)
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
            terminal.say("`perennial resume NAME` goes on with what was interrupted.")
    return rows
