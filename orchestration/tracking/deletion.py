"""Deletes the MLflow runs of folders that are about to be deleted."""

import importlib.util
import os
import shutil
from collections.abc import Callable
from contextlib import suppress

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.record import read_record
from orchestration.storage.store import Store
from orchestration.tracking.backend import artifact_folder, connect, default_database, tracking_uri
from orchestration.tracking.failures import Failures, GaveUp
from orchestration.tracking.mirror import runs_of


def delete_in_mlflow(store: Store, folders: list[Folder], warn: Callable[[str], None]) -> None:
    """Mark the runs as deleted, and free the artifacts that lie within the storage. A failure is only a warning."""
    has_store = os.environ.get("MLFLOW_TRACKING_URI") or default_database(store).exists()
    if not (has_store and importlib.util.find_spec("mlflow")):
        return
    ids: dict[Folder, str] = {}
    for folder in folders:
        try:
            ids |= {folder: record["id"]} if (record := read_record(folder)) else {}
        except (InputError, KeyError):
            warn(f"the record of {folder} is damaged, so its MLflow run cannot be told from others. Delete it there.")
    failures = Failures(tracking_uri(store))
    with suppress(GaveUp), failures.sending("the deletion"):
        client, experiment = connect(store)
        for run in (run for folder, found in ids.items() for run in runs_of(client, experiment, folder, found)):
            if run.info.lifecycle_stage == "active":
                client.delete_run(run.info.run_id)
            # These are hard links to the run's files, and would keep their space.
            if (artifacts := artifact_folder(store) / run.info.run_id).resolve().parent == artifact_folder(store):
                shutil.rmtree(artifacts, ignore_errors=True)
    for failure in failures:
        warn(f"{failure.summary} The files are deleted all the same, so delete the run in MLflow by hand.")
