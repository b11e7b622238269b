import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import orchestration
from cl_core.data.scenario import load_scenario
from cl_core.methods import METHODS, find_method
from cl_core.methods.contract import Replaying
from orchestration import InputError
from orchestration.tracking.backend import import_mlflow
from tests.cl_core.methods.cases import NEEDS, journey
from tests.commands import Tracked
from tests.digit_folders import NAMES, ON_FOLDERS, write_digits
from tests.orchestration.model.pictures import contents, state, write_pictures
from tests.shallow import shallow
from tests.tiny import assert_identical, tiny_config

pytestmark = pytest.mark.usefixtures("runs")
KEEPING_NO_IMAGE = [method for method in METHODS if not issubclass(find_method(method), Replaying)]


@pytest.fixture
def untracked(monkeypatch):
    monkeypatch.setattr("orchestration.tracking.tracker.Tracker.sync", lambda *_, **__: None)


def train(name, names, method="cpg", changes=None):
    write_digits(name, names)
    settings = ON_FOLDERS | shallow(method) | NEEDS.get(method, {})
    settings |= {"data.source": name, "data.tasks": len(names) // 2}
    return orchestration.run(f"{method}/digits", settings | (changes or {}), name=name, no_ray=True)


@pytest.mark.usefixtures("untracked")
@pytest.mark.parametrize(
    ("method", "classifier"), [*(journey(method, "own") for method in KEEPING_NO_IMAGE), ("cpg", "gaussian")]
)
def test_three_tasks_then_export_then_learn_give_the_unbroken_four_task_model(method, classifier):
    plans_ahead = "planned_tasks" in find_method(method).Settings.model_fields
    changes = {"classifier": classifier} | ({"method.planned_tasks": 4} if plans_ahead else {})
    unbroken = train("four", NAMES, method, changes)
    train("three", NAMES[:6], method, changes)
    old = orchestration.export("three", "old")
    before = contents(old)
    shutil.rmtree("three")
    shutil.rmtree("runs/three")

    described = orchestration.learn(old, write_digits("new images", NAMES[6:]), out="new")
    assert_identical(state("new"), state("runs/four/model"))
    assert described["class_names"] == [name for task in unbroken["tasks"] for name in task]
    assert [task["test_accuracy"] for task in described["tasks"]] == [None] * 3 + unbroken["accuracy_matrix"][-1][-1:]
    assert contents(old) == before

    rows = orchestration.predict("new", "four/test")
    correct = [row["label"] == Path(row["path"]).parent.name for row in rows]
    assert 100 * np.mean(correct) == pytest.approx(unbroken["final_accuracy"])


@pytest.mark.usefixtures("untracked")
def test_learn_refuses_what_it_cannot_add_and_writes_nothing():
    train("two", NAMES[:4], "coda-prompt", {"classifier": "own"})
    orchestration.export("two", "old")
    write_digits("more", NAMES[4:6])
    Path(write_pictures("known", ["red"], 2), "red").rename(Path("known", NAMES[0]))
    for data, changes, out, message in [
        ("more", [], "new", "full"),
        ("known", [], "new", "knows .* already"),
        ("more", [], "old", "exists already"),
        ("more", ["backbone.image_size=16"], "new", "backbone.image_size is part of the model"),
        (write_digits("one", NAMES[4:5]), [], "new", "add two or more at once"),
        ("nowhere", [], "new", "nowhere"),
    ]:
        with pytest.raises(InputError, match=message):
            orchestration.learn("old", data, changes, out=out)
    assert sorted(path.name for path in Path().iterdir()) == ["faults", "known", "more", "old", "one", "runs", "two"]


def test_predict_writes_the_top_classes_as_inert_csv_and_names_what_it_cannot_read():
    train("photos", NAMES[:4])
    orchestration.export("photos", "model")
    for name in ("broken.png", "phone.HEIC"):
        Path("photos/test", name).write_text("not an image")
    with pytest.raises(InputError, match="would be overwritten"):
        orchestration.predict("model", "photos/test", csv="photos/test/broken.png")
    with pytest.raises(InputError, match=r"2 of 14 images were left out:\n  photos/test/broken.png"):
        orchestration.predict("model", ["photos/test"], top_k=9, csv="labels.csv")

    with Path("labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 12 * 4
    assert {row["label"] for row in rows} == {"'=1+1" if name == "=1+1" else name for name in NAMES[:4]}
    chances = [float(row["probability"]) for row in rows[:4]]
    assert chances == sorted(chances, reverse=True)
    assert sum(chances) == pytest.approx(1, abs=1e-5)
    assert r"\<b\>" in Path("model/README.md").read_text()


def test_the_final_model_opens_from_mlflow_and_from_its_folder():
    train("photos", NAMES[:4])
    expected, mlflow = orchestration.predict(orchestration.export("photos", "model"), "photos/test"), import_mlflow()
    run = Tracked().runs["photos"].info
    for uri in ("model", f"{run.artifact_uri}/model"):
        frame = mlflow.pyfunc.load_model(uri).predict([row["path"] for row in expected])
        assert frame["label"].tolist() == [row["label"] for row in expected]
        assert frame["probability"].tolist() == pytest.approx([row["probability"] for row in expected])
    model, pixels = mlflow.pyfunc.load_model("model"), np.array(Image.open(expected[0]["path"]).convert("RGB"))
    assert model.predict(pixels)["label"].tolist() == [expected[0]["label"]]
    with pytest.raises(InputError, match="uint8"):
        model.predict([pixels / 255])


def test_an_empty_folder_is_filled_and_not_replaced(tmp_path, monkeypatch):
    train("photos", NAMES[:2])
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    orchestration.export("photos", ".", storage=tmp_path / "runs")
    assert {path.name for path in Path().iterdir()} == {
        path.name for path in (tmp_path / "runs/photos/model").iterdir()
    }


@pytest.mark.usefixtures("untracked")
def test_a_sweep_exports_its_chosen_trial_or_a_named_one():
    config = tiny_config()
    changes = {key: value for key, value in config.in_effect().items() if key != "method.eta"}
    result = orchestration.sweep(
        "cpg/digits", changes | {"data.validation": 0.2}, grid={"method.eta": [1, 0.5]}, name="s", no_ray=True
    )
    for name, eta in (("s", result.chosen["method.eta"]), ("s/eta=0.5,seed=2024", 0.5)):
        described = json.loads((orchestration.export(name, f"out/{len(name)}") / "model.json").read_text())
        assert described["config"]["method"]["eta"] == eta
        assert described["class_names"] == load_scenario(config.data, config.seed).class_names
    with pytest.raises(InputError, match="has no trial 'x'"):
        orchestration.export("s/x", "other")
    with pytest.raises(InputError, match="is not a model"):
        orchestration.predict("runs", "runs/s/eta.png")
