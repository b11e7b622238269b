"""Chooses the MLflow store and experiment, and opens them."""

import logging
import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from cl_core.atomic import replacing
from orchestration.storage.store import Store
from orchestration.tracking.relocation import relocate_artifacts

ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # By default one call to a server that is down takes four minutes to fail. The next sync is our retry.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def default_database(store: Store) -> Path:
    return store.local / "mlflow.db"


def tracking_uri(store: Store) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(default_database(store))


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "perennial"


def import_mlflow() -> Any:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it logs a traceback for what it raises
    logging.getLogger("alembic").setLevel(logging.ERROR)
    return mlflow


def connect(store: Store) -> tuple[Any, str]:
    """Return an MLflow client and the id of the experiment, creating the database and the experiment if needed."""
    uri, name = tracking_uri(store), experiment_name()
    if uri.partition("://")[0] == "databricks" and not name.startswith("/"):
        raise ValueError("on Databricks, set MLFLOW_EXPERIMENT_NAME to an absolute path, such as /Users/YOU/perennial")
    # A server decides where artifacts go. A bare database would put them under the working directory.
    artifacts = artifact_folder(store).as_uri() if uri.startswith("sqlite:") else None
    with FileLock(store.local / ".locks" / "mlflow.db"):
        if database := _sqlite_file(uri):
            if not os.environ.get("MLFLOW_TRACKING_URI") and database != default_database(store).resolve():
                raise ValueError(f"{store.local} has a question mark. Rename it, or install SQLAlchemy 2.1")
            if not database.exists() or not database.stat().st_size:
                create_database(database)
            follow_storage(store)
        client = open_client(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is not None:
            if experiment.lifecycle_stage != "deleted":
                return client, experiment.experiment_id
            _rename_deleted(client, experiment.experiment_id, f"{name}-deleted-{experiment.experiment_id}")
        return client, client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})


def follow_storage(store: Store) -> None:
    """Update an SQLite store's paths if the storage was moved or copied."""
    if (database := _sqlite_file(tracking_uri(store))) and database.exists():
        relocate_artifacts(database, artifact_folder(store), is_inside=database.is_relative_to(store.local))


def create_database(path: Path) -> None:
    """Create MLflow's tables in a temporary file first, since a kill during its migrations corrupts the database."""
    with replacing(path) as draft:
        open_client(sqlite_uri(draft)).search_experiments(max_results=1)


def sqlite_uri(path: Path) -> str:
    """Write a path as the installed SQLAlchemy reads it: 2.1 expects percent-encoding, and 2.0 takes it literally."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def _sqlite_file(uri: str) -> Path | None:
    """Return the file of a plain SQLite URI, or None for any other store."""
    from sqlalchemy import make_url

    if not uri.startswith("sqlite:///"):
        return None
    name = make_url(uri).database or ":memory:"
    return None if name.startswith((":memory:", "file:")) else Path(name).resolve()


def artifact_folder(store: Store) -> Path:
    return store.local / "mlartifacts"


def open_client(uri: str) -> Any:
    if uri.startswith("sqlite:"):  # a pooled connection would go on writing to a file that was moved or replaced
        os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    return import_mlflow().MlflowClient(uri)


def _rename_deleted(client: Any, experiment: str, name: str) -> None:
    """Free a deleted experiment's name. MLflow renames only active ones, and restoring one restores all its runs."""
    try:
        client.restore_experiment(experiment)
        client.rename_experiment(experiment, name)
    finally:
        if client.get_experiment(experiment).lifecycle_stage != "deleted":
            client.delete_experiment(experiment)
