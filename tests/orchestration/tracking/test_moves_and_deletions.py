"""A storage that is moved or copied, and runs and experiments that are deleted in MLflow."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import make_url

from orchestration.storage.store import Store
from orchestration.tracking.backend import follow_storage, sqlite_uri
from orchestration.tracking.tracker import Tracker
from tests.commands import Tracked

ODD = "my runs 100%20 é#'&;"


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", [ODD, "a b", "a@b:c", "[1]", "a+b%"])
def test_sqlalchemy_reads_the_databases_path_as_it_is(name, tmp_path):
    assert make_url(sqlite_uri(tmp_path / name / "mlflow.db")).database == str(tmp_path / name / "mlflow.db")


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_old_and_new_runs_follow_a_moved_or_copied_storage(carry, stored, sync, tmp_path):
    assert sync("a") == []
    curves, original = Tracked().histories("a"), files(stored)
    there = Path(carry(stored, tmp_path / ODD))
    assert sync("s", there) == [] and sync("a", there) == []
    tracked = Tracked(there)
    assert len(tracked.runs) == 4 and tracked.histories("a") == curves
    assert tracked.runs["a"].data.tags["perennial.folder"] == str(there / "a")
    for run in tracked.runs.values():
        assert run.info.artifact_uri.startswith(f"{there.as_uri()}/")
    assert "weights.safetensors" in tracked.artifacts("a", "tasks/003") & tracked.artifacts(
        "eta=0.5,seed=1", "tasks/002"
    )
    assert files(stored) == original if carry is shutil.copytree else not stored.exists()
    assert {path.name for path in tmp_path.iterdir()} <= {"faults", "runs", ODD}


def test_the_ui_finds_a_moved_storages_artifacts_without_a_sync(stored, sync):
    sync()
    stored.rename("moved")
    follow_storage(Store("moved"))
    assert "results.json" in Tracked("moved").artifacts("a")


def test_artifacts_that_a_copy_left_out_are_sent_again(stored, sync):
    sync()
    copy = Path(shutil.copytree(stored, "copy", ignore=shutil.ignore_patterns("mlartifacts")))
    assert sync("a", copy) == []
    assert files(copy / "mlartifacts") == files(stored / "mlartifacts") != {}


def test_a_database_outside_the_storage_follows_a_move_and_gives_a_copy_its_own_run(stored, sync, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri((stored / "mlflow.db").rename("shared.db").resolve()))
    sync()
    moved = stored.rename("moved").resolve()
    assert sync("a", moved) == [] and not stored.exists()
    tracked = Tracked()
    original = tracked.runs["a"].info
    assert original.artifact_uri.startswith(moved.as_uri())

    copy = Path(shutil.copytree(moved, "copy")).resolve()
    assert sync("a", copy) == sync("a", copy) == sync("a", moved) == []
    runs = tracked.client.search_runs([original.experiment_id])
    assert sorted(run.data.tags["perennial.folder"] for run in runs) == [str(copy / "a"), str(moved / "a")]
    assert tracked.client.get_run(original.run_id).info.artifact_uri == original.artifact_uri


def test_a_deleted_experiment_stays_deleted_with_its_runs(stored, sync):
    sync("s")
    for _ in range(2):
        before = Tracked()
        client, (run, *_) = before.client, before.runs.values()
        client.delete_run(run.info.run_id)
        client.delete_experiment(run.info.experiment_id)
        assert sync("a") == []
        assert set(Tracked().runs) == {"a"} and "results.json" in Tracked().artifacts("a")
        assert client.get_experiment(run.info.experiment_id).lifecycle_stage == "deleted"
        assert {client.get_run(old.info.run_id).info.lifecycle_stage for old in before.runs.values()} == {"deleted"}


def test_an_experiment_that_is_deleted_during_a_sweep_is_replaced_whole(stored):
    tracker = Tracker(Store(), "s", (warnings := []).append)
    tracker.sync()
    before = Tracked()
    before.client.delete_experiment(before.runs["s"].info.experiment_id)
    tracker.sync(final=True)
    assert warnings == []
    assert [run.info.status for run in Tracked().runs.values()] == ["FINISHED"] * 3


def test_a_deleted_trial_stays_deleted_until_its_sweep_is_deleted_and_sent_anew(stored, sync):
    sync("s")
    tracked = Tracked()
    tracked.client.delete_run(tracked.runs["eta=0.5,seed=1"].info.run_id)
    assert sync("s") == [] and set(Tracked().runs) == set(tracked.runs) - {"eta=0.5,seed=1"}
    tracked.client.delete_run(tracked.runs["s"].info.run_id)
    assert sync("s") == [] and set(Tracked().runs) == set(tracked.runs)
