"""`perennial report`: tables and figures for runs and sweeps."""

import os
from collections.abc import Sequence
from pathlib import Path

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.reporting.groups import run_folders
from orchestration.reporting.page import PAGE, replace_report, report_files, write_report
from orchestration.storage.folder import Folder
from orchestration.storage.store import Location, Store
from orchestration.terminal import Terminal
from orchestration.tracking.tracker import Tracker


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
    path = Path(out).expanduser() if out else Path("reports", "+".join(Path(name).name for name in names)[:100])
    folder = Folder(str(path.resolve()))
    with Terminal() as terminal:
        try:
            if found := find_cluster(cluster):
                terminal.say(f"Making the report on the cluster {found.name} at {found.head}.")
                replace_report(folder, Remote(found).files("report", names, storage))
            else:
                report_in(Store(storage), names, folder, terminal)
        except OSError as error:
            raise InputError(f"The report cannot be written to {path}: {error}") from None
        terminal.say(f"Report: {path / PAGE}")
    return path / PAGE


def report_in(store: Store, names: list[str], out: Folder, terminal: Terminal) -> None:
    tables, notes = write_report(", ".join(names), run_folders(store, names), out)
    terminal.table(tables[0].headings, tables[0].rows)
    for note in notes:
        terminal.warn(note)
    for name in names:
        tracker = Tracker(store, name, terminal.warn)
        if not store.is_live(name):  # else its own process is syncing
            tracker.sync(final=True)
        tracker.attach(out, report_files(out), "report" if len(names) == 1 else f"report-{out.path.split('/')[-1]}")
