"""`perennial delete` and `--overwrite`."""

import json
import shutil
import socket
from pathlib import Path

import pytest

import orchestration
from orchestration import InputError
from orchestration.storage.store import Store
from tests.commands import Tracked
from tests.tiny import TINY

SMALL = TINY | {"data.tasks": 2, "train.epochs": 1}


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def overwrite(name="a", changes=None):
    return orchestration.run("nearest-mean/digits", SMALL | (changes or {}), name=name, overwrite=True, no_ray=True)


def test_a_sweep_goes_from_the_folder_and_from_mlflow_and_the_rest_stays(stored, sync):
    assert sync("a") == sync("s") == []
    shutil.copytree(stored / "a", stored / "copy")
    outside = Path(shutil.copytree(stored / "a", "outside")).resolve()
    (stored / "s/trials/link").symlink_to(outside / "tasks")
    (stored / "s/file").symlink_to(outside / "results.json")
    before = files(stored / "a") | files(outside)
    orchestration.delete(["s", "copy"])
    tracked = Tracked()
    assert list(tracked.runs) == [row["name"] for row in orchestration.status()] == ["a"]
    assert [folder.name for folder in (stored / "mlartifacts").iterdir()] == [tracked.runs["a"].info.run_id]
    assert not (stored / "s").exists() and files(stored / "a") | files(outside) == before


def test_overwrite_replaces_a_run_but_only_once_the_new_one_can_train(stored, sync):
    sync()
    before, earlier = files(stored / "a"), Tracked().runs["a"].info.run_id
    for changes, message in [
        ({"data.source": "nowhere"}, "does not exist"),
        ({"workers": 2}, "single process"),
        ({"backbone.weights": "runs/a/model.safetensors"}, "which --overwrite would delete"),
    ]:
        with pytest.raises(InputError, match=message):
            overwrite(changes=changes)
    assert files(stored / "a") == before and Tracked().runs["a"].info.run_id == earlier

    assert overwrite() == json.loads((stored / "a/results.json").read_text())
    assert not (stored / "a/tasks/003").exists()
    assert Tracked().runs["a"].data.params["method.name"] == "nearest-mean"


def test_overwrite_forgets_a_sweeps_earlier_values(stored, monkeypatch):
    monkeypatch.setattr("orchestration.tracking.tracker.Tracker.sync", lambda *_, **__: None)
    with pytest.raises(InputError, match="holds a sweep, which `perennial run` does not overwrite"):
        overwrite("s")
    orchestration.sweep("nearest-mean/digits", SMALL, seeds=[5], name="s", overwrite=True, no_ray=True)
    assert [folder.name for folder in (stored / "s/trials").iterdir()] == ["seed=5"]


def test_a_run_that_is_training_is_left_alone_and_so_are_those_named_with_it(stored):
    before = files(stored / "a") | files(stored / "s")
    with Store().lock("a"):
        for command in (lambda: orchestration.delete(["s", "a"]), overwrite):
            with pytest.raises(InputError, match="Another process is working on 'a'"):
                command()
    assert files(stored / "a") | files(stored / "s") == before


@pytest.mark.parametrize("name", ["..", ".", "", "mlartifacts", "mlflow.db", "photos", "notes", "link", "typo"])
def test_only_runs_within_the_storage_are_deleted(name, stored, tmp_path):
    shutil.move(stored / "a", "elsewhere")
    (stored / "link").symlink_to(tmp_path / "elsewhere")
    for file in ("photos/cat.txt", "notes/record.json"):
        (stored / file).parent.mkdir()
        (stored / file).write_text("{}")
    before = files(tmp_path)
    for names in (["s", name], [f"{name}/s"], [str(tmp_path / "elsewhere")], ["s/../../elsewhere"]):
        with pytest.raises(InputError):
            orchestration.delete(names)
    if name != "typo":
        with pytest.raises(InputError):
            overwrite(name)
    assert before.items() <= files(tmp_path).items()


def test_a_damaged_record_or_a_server_that_is_down_does_not_keep_the_files(stored, monkeypatch, capsys):
    (stored / "a/record.json").write_text("")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        orchestration.delete(["a", "s"])
    output = capsys.readouterr().out
    assert "runs/a is damaged" in output and "MLflow does not answer" in output
    assert not orchestration.status()
