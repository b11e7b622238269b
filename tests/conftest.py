import os
import shutil

import pytest

import tests.startup.sitecustomize  # noqa: F401

# Set before PyTorch loads, and inherited by the commands that tests start. Tiny models only lose by more threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  At Ray's own low priority, other tests starve its workers.
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS", "PERENNIAL_STORAGE", "PERENNIAL_CLUSTER"):
    os.environ.pop(name, None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Put the slow tests first. One xdist worker then takes them all, and the quick ones even out the end."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "faults").mkdir()
    monkeypatch.setenv("FAULTS", str(tmp_path / "faults"))


@pytest.fixture(scope="session")
def empty_mlflow_database(tmp_path_factory):
    from orchestration.tracking.backend import create_database

    create_database(path := tmp_path_factory.mktemp("mlflow") / "mlflow.db")
    return path


@pytest.fixture
def runs(tmp_path, empty_mlflow_database):
    """The default storage, with MLflow's tables in place, since creating them takes seconds."""
    (tmp_path / "runs").mkdir()
    shutil.copy(empty_mlflow_database, tmp_path / "runs")
    return tmp_path / "runs"


@pytest.fixture(autouse=True, scope="session")
def _with_a_scratch_cache(tmp_path_factory):
    os.environ["PERENNIAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
