"""What a model gives away, and what it leaves out."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import orchestration
from cl_core.methods import METHODS
from orchestration import InputError
from tests.cl_core.methods.cases import NEEDS
from tests.orchestration.model.pictures import KNOWN, contents, state, write_pictures
from tests.released.make_graft_fixtures import STORED
from tests.shallow import shallow
from tests.tiny import learner_for, tiny_config


def test_a_shipped_model_predicts_without_what_updates_need_and_says_how_to_get_that(trained):
    model, photos = trained(), write_pictures("new", KNOWN, 2)
    shipped = orchestration.export(model, "shipped", standalone=True)
    assert [file.name for file in shipped.glob("*.safetensors")] == ["state.safetensors"]
    assert not [name for name in state(shipped) if name.endswith(("products", "covariance", "features", "digests"))]
    assert orchestration.predict(shipped, photos, reject=0.05) == orchestration.predict(model, photos, reject=0.05)
    assert orchestration.evaluate(shipped, photos)["accuracy"] == 100
    for command in [
        lambda: orchestration.learn(shipped, photos, out="out"),
        lambda: orchestration.remove_classes(shipped, "red", out="out"),
        lambda: orchestration.export(shipped, "out", with_learning=True),
    ]:
        with pytest.raises(InputError, match=r"no learning\.safetensors.*--with-learning"):
            command()
    shutil.copy(Path(trained("nearest-mean"), "learning.safetensors"), shipped)
    with pytest.raises(InputError, match="does not match its checksum"):
        orchestration.learn(shipped, photos, out="out")
    shutil.copy(Path(model, "learning.safetensors"), shipped)
    assert orchestration.learn(shipped, photos, out="out")["updates"][-1]["updated"] == dict.fromkeys(KNOWN, 2)


def test_no_file_of_a_model_names_a_path(trained, tmp_path):
    orchestration.learn(model := trained(), Path(write_pictures("new", ["teal"], 2)).resolve(), out="later")
    for content in (contents(model) | contents("later")).values():
        assert bytes(tmp_path.parent) not in content
        assert b"file:" not in content


def test_a_standalone_model_carries_a_wheel_that_installs(trained):
    shipped = orchestration.export(trained("nearest-mean"), "shipped", standalone=True)
    wheel = (shipped / "requirements.txt").read_text().splitlines()[0]
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", "../site"]
    subprocess.run([*pip, wheel], cwd=shipped, check=True, capture_output=True)
    listing = subprocess.run(["site/bin/perennial", "recipes"], env={"PYTHONPATH": "site"}, capture_output=True)
    assert b"graft" in listing.stdout


def test_what_is_made_from_an_earlier_model_holds_no_images_features(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    shutil.copytree(STORED / "runs/taught", "runs/taught")
    old = STORED / "models/0"
    orchestration.export("taught", "of-run")
    orchestration.export(old, "of-model")
    orchestration.export("taught", "shipped", standalone=True)
    orchestration.remove_classes(old, "3", out="less")
    orchestration.learn(old, write_pictures("new", ["red"], 3), out="more")
    rows = {f"calibration.{name}" for name in ("features", "labels", "priorities", "exposure")}
    assert rows < state(old).keys()
    for made in ("of-run", "of-model", "shipped", "less", "more"):
        assert json.loads(Path(made, "model.json").read_text())["format"] == 2  # which earlier releases refuse
        assert "classifier.products" not in load_file(f"{made}/state.safetensors")
        assert not rows & state(made).keys()
    assert not Path("shipped/learning.safetensors").exists()


@pytest.mark.parametrize("method", METHODS)
def test_no_row_of_a_removed_class_stays_in_any_method(method):
    """Only tensors by class have 7 or 9 rows: those of the second task, and those of both."""
    sizes = {"data.classes": 9, "data.tasks": 2, "data.task_sizes": [2, 7], "data.test_per_class": 1}
    quick = {"data.train_per_class": 2, "train.epochs": 1, "train.batch_size": 14, "classifier": "own"}
    backbone = {} if method in ("graft", "c-ln") else shallow(method)  # in three blocks, they tune 9 and 7 layers
    learner = learner_for(tiny_config(sizes | quick | backbone | NEEDS.get(method, {}), f"{method}/digits"))
    learner.run(through_task=1)
    learner.model.remove_classes([0])
    learner.run()  # a method still learns after a removal
    # An exported model has no replay memory, whose rows are images.
    before = {name: rows for name, rows in learner.model.state_dict().items() if ".kept.memory." not in name}
    learner.model.remove_classes([5])
    after = learner.model.state_dict()

    by_class = {name: {7: 3, 9: 5}[len(rows)] for name, rows in before.items() if rows.shape[:1] in [(7,), (9,)]}
    assert by_class
    for name, row in by_class.items():
        rows, others = after[name], [other for other in range(len(before[name])) if other != row]
        if len(rows) < len(before[name]):
            assert rows.equal(before[name][others]), name
        elif rows[row].any():
            assert len(rows[row].unique()) == 1 and not rows[row].equal(before[name][row]), name
    assert all(value.isfinite().all() for value in after.values())


def test_classes_are_removed_from_a_method_that_put_its_own_module_in_the_place_of_the_heads():
    (learner := learner_for(tiny_config(shallow(), "nearest-mean/digits"))).run(through_task=1)
    learner.model.method.heads = torch.nn.ModuleList()
    learner.model.remove_classes([0])
    assert not learner.model.method.sums[0].any()
