"""Which MLflow store is used, and how it is opened."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from orchestration.storage.store import Store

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


def import_mlflow() -> Any:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    return mlflow


def connect(store: Store) -> tuple[Any, str]:
    """An MLflow client, and the id of the experiment."""
    mlflow, uri = import_mlflow(), tracking_uri(store)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "perennial"
    # A server decides where artifacts go. A bare database would put them under the working directory.
    artifacts = (store.local / "mlartifacts").as_uri() if uri.startswith("sqlite:") else None
    with FileLock(store.local / ".locks" / "mlflow.db"):
        if uri == sqlite_uri(default_database(store)) and not default_database(store).exists():
            create_database(default_database(store))
        client = mlflow.MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            return client, client.create_experiment(
                name, artifacts, {"mlflow.experimentKind": "custom_model_development"}
            )
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id


def create_database(path: Path) -> None:
    """Build it aside, since a kill during MLflow's migrations leaves a database that never opens again."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mlflow-") as folder:
        draft = Path(folder, path.name)
        import_mlflow().MlflowClient(sqlite_uri(draft)).search_experiments(max_results=1)
        draft.replace(path)


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
