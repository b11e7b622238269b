"""`perennial delete` and `--overwrite`."""

import io
import json
import shutil
import socket
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import orchestration
from orchestration import InputError
from orchestration.storage.store import Store
from orchestration.tracking.backend import import_mlflow, tracking_uri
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
    assert sorted(path.name for path in (stored / "s").rglob("*") if path.is_symlink()) == ["file", "link"]
    assert (
        sorted(path.name for path in (stored / "s").iterdir()) == ["file", "trials"] and not (stored / "copy").exists()
    )
    assert files(stored / "a") | files(outside) == before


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


@pytest.mark.parametrize("how", ["delete", "overwrite", "path"])
def test_a_registered_model_outlives_its_run(how, stored, sync, capsys, monkeypatch):
    mlflow = import_mlflow()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(Store()))
    sync()
    tracked = Tracked()
    client, run = tracked.client, tracked.runs["a"].info
    source = f"{run.artifact_uri}/model" if how == "path" else f"runs:/{run.run_id}/model"
    mlflow.register_model(source, "pets")
    before = files(stored / "mlartifacts" / run.run_id)
    overwrite() if how == "overwrite" else orchestration.delete("a")
    assert "stays, for the registered model pets version 1" in capsys.readouterr().out
    assert files(stored / "mlartifacts" / run.run_id) == before
    assert client.get_run(run.run_id).info.lifecycle_stage == "active"  # or `mlflow gc` would remove them
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "png")
    assert len(mlflow.pyfunc.load_model("models:/pets/1").predict(pd.DataFrame({"image": [image.getvalue()]}))) == 1


def test_a_run_whose_own_folder_is_registered_is_refused(stored, sync):
    sync()
    Tracked().client.create_registered_model("pets")
    Tracked().client.create_model_version("pets", (stored / "a/model").as_uri())
    before = files(stored / "a") | files(stored / "s")
    with pytest.raises(InputError, match="pets version 1 loads from"):
        orchestration.delete(["s", "a"])
    assert files(stored / "a") | files(stored / "s") == before and "a" in Tracked().runs


def test_what_the_user_logged_to_a_run_is_not_removed(stored, sync):
    sync()
    Path("notes.txt").write_text("mine")
    Tracked().client.log_artifact(Tracked().runs["a"].info.run_id, "notes.txt", "model")
    orchestration.delete("a")
    assert list(files(stored / "mlartifacts").values()) == [b"mine"]


@pytest.mark.parametrize("asked", [False, True])
def test_statistics_of_training_images_reach_mlflow_only_on_request(asked, stored, sync):
    (stored / "a/model/learning.safetensors").touch()
    record = json.loads((stored / "a/record.json").read_text())
    record["config"] |= {"track_statistics": True} if asked else {}
    (stored / "a/record.json").write_text(json.dumps(record))
    sync()
    sent = {path.name for path in (stored / "mlartifacts").rglob("*.safetensors")}
    statistics = {"covariances.safetensors", "learning.safetensors"} if asked else set()
    assert sent == {"weights.safetensors", "model.safetensors", "state.safetensors", *statistics}


def test_a_damaged_record_or_a_server_that_is_down_does_not_keep_the_files(stored, monkeypatch, capsys):
    (stored / "a/record.json").write_text("")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        orchestration.delete(["a", "s"])
    output = capsys.readouterr().out
    assert "runs/a is damaged" in output and "MLflow does not answer" in output
    assert not orchestration.status()
