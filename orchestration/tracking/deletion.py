"""Deletes the MLflow runs of folders that are about to be deleted, unless a registered model needs them."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.record import REPORT_PAGE, read_record
from orchestration.storage.store import Store
from orchestration.tracking.backend import artifact_folder, connect, default_database, tracking_uri
from orchestration.tracking.failures import Failures, GaveUp
from orchestration.tracking.mirror import STATE, runs_of


def delete_in_mlflow(store: Store, folders: list[Folder], files: list[Folder], warn: Callable[[str], None]) -> None:
    """Mark the runs as deleted, and free the copies of `files` within the storage. A failure is only a warning.

    It refuses, before any change, if a model was registered from those files themselves.
    """
    has_store = os.environ.get("MLFLOW_TRACKING_URI") or default_database(store).exists()
    if not (has_store and importlib.util.find_spec("mlflow")):
        return
    ids: dict[Folder, str] = {}
    for folder in folders:
        try:
            ids |= {folder: record["id"]} if (record := read_record(folder)) else {}
        except (InputError, KeyError):
            warn(f"the record of {folder} is damaged, so its MLflow run cannot be told from others. Delete it there.")
    failures, versions, runs = Failures(tracking_uri(store)), [], []
    with suppress(GaveUp), failures.sending("the deletion"):
        client, experiment = connect(store)
        versions = list(_model_versions(client))
        runs = [(folder, run) for folder, found in ids.items() for run in runs_of(client, experiment, folder, found)]
    _require_unregistered(files, versions)
    with suppress(GaveUp), failures.sending("the deletion"):
        for folder, run in runs:
            run_id, is_active = run.info.run_id, run.info.lifecycle_stage == "active"
            if users := [_label(each) for each in versions if run_id == each.run_id or run_id in (each.source or "")]:
                # It stays active, since `mlflow gc` removes a deleted run's artifacts.
                warn(f"the MLflow run of {folder} stays, for the registered model {', '.join(users)}.")
                if is_active:
                    client.set_tag(run_id, STATE, "deleted")
                continue
            if is_active:
                client.delete_run(run_id)
            if (artifacts := artifact_folder(store) / run_id).resolve().parent == artifact_folder(store):
                sent = [file.parts[len(folder.parts) :] for file in files if file.is_within(folder)]
                _free(artifacts, {Path("artifacts", *parts) for parts in sent})
    for failure in failures:
        warn(f"{failure.summary} The files are deleted all the same, so delete the run in MLflow by hand.")


def _model_versions(client: Any) -> Iterator[Any]:
    """All of them, since one that was registered by its path names no run."""
    page = client.search_model_versions(max_results=1000)
    yield from page
    while page.token:
        yield from (page := client.search_model_versions(max_results=1000, page_token=page.token))


def _require_unregistered(files: list[Folder], versions: list[Any]) -> None:
    from mlflow.utils.file_utils import local_file_uri_to_path

    places = {str(Path(file.path).parent) for file in files} | {file.path for file in files}
    for version in versions:
        source = (version.source or "").rstrip("/")
        is_local = source.startswith("file:") or not re.match(r"\w\w+:", source)
        if (os.path.realpath(local_file_uri_to_path(source)) if is_local else source.partition("://")[2]) in places:
            raise InputError(
                f"The registered model {_label(version)} loads from {source}, which would be deleted. "
                "Register an exported copy instead, and delete that version in MLflow."
            )


def _label(version: Any) -> str:
    return f"{version.name} version {version.version}"


def _free(artifacts: Path, sent: set[Path]) -> None:
    """Remove our hard links, which would keep the files' space, and our reports. What the user logged stays."""
    reports = {page.parent for page in artifacts.glob(f"artifacts/report*/{REPORT_PAGE}")}
    for file in sorted(artifacts.rglob("*"), reverse=True):
        if file.is_dir():
            Folder(str(file)).delete_if_empty()
        elif file.relative_to(artifacts) in sent or file.parent in reports:
            file.unlink()
    Folder(str(artifacts)).delete_if_empty()
