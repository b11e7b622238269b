import shutil

import pytest

import orchestration
from orchestration.storage.store import Store
from orchestration.tracking.tracker import Tracker
from tests.tiny import TINY


@pytest.fixture(scope="session")
def untracked(tmp_path_factory):
    """A storage with a finished run `a` and a sweep `s`, of which MLflow has heard nothing."""
    storage = tmp_path_factory.mktemp("untracked")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracker, "sync", lambda *_, **__: None)
        orchestration.run("cpg/digits", TINY, name="a", no_ray=True, storage=storage)
        smaller = TINY | {"data.tasks": 2, "train.epochs": 1}
        orchestration.sweep(
            "cpg/digits", smaller, grid={"method.eta": [1, 0.5]}, seeds=[1], name="s", no_ray=True, storage=storage
        )
    return storage


@pytest.fixture
def stored(untracked, runs):
    """A copy of those in the default storage."""
    return shutil.copytree(untracked, runs, dirs_exist_ok=True)


@pytest.fixture
def sync():
    """Sync as the end of a command does, and return the warnings."""

    def sync(name="a", storage="runs"):
        warnings = []
        Tracker(Store(storage), name, warnings.append).sync(final=True)
        return warnings

    return sync
