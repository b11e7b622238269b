"""`perennial export`: copy a finished run's model into a folder of its own."""

import os
from pathlib import Path

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.model.new_folder import new_folder
from orchestration.storage.folder import Folder
from orchestration.storage.record import KEPT_MODEL, RESULTS, trial_folder
from orchestration.storage.status import named_record
from orchestration.storage.store import Location, Store
from orchestration.terminal import Terminal


def export(
    name: str, folder: str | os.PathLike[str], *, storage: Location = None, cluster: ClusterChoice = None
) -> Path:
    """`name` is a run, a sweep's trial as `SWEEP/TRIAL`, or a sweep, which gives its chosen values' first seed."""
    with new_folder(folder) as draft:
        if found := find_cluster(cluster):
            files = Remote(found).files("model", name, storage)
        else:
            source = model_folder(Store(storage), name)
            files = {file: source.read(file) for file in source.names()}
        for file, content in files.items():
            (draft / file).write_bytes(content)
    with Terminal() as terminal:
        terminal.say(f"Exported to {folder}. Its README.md says what it knows and how to use it.")
    return Path(folder)


def model_folder(store: Store, name: str) -> Folder:
    name, _, trial = name.partition("/")
    record, run = named_record(store, name), store.folder(name)
    if "trials" in record or trial:
        listed = record.get("trials", [])
        wanted = [t["name"] for t in listed if (t["name"] == trial if trial else t["values"] == record.get("chosen"))]
        if not wanted:
            problem = f"has no trial {trial!r}" if trial else "has chosen no trial"
            raise InputError(
                f"{name} {problem}. `{store.command('status', name)}` lists them; name one as {name}/TRIAL."
            )
        run = trial_folder(run, wanted[0])
    if not run.has(RESULTS):
        raise InputError(f"{run} is not finished. Finish it with: {store.command('resume', name)}")
    return run / KEPT_MODEL
