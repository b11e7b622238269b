"""What 5714abd stored opens, continues and predicts as it did there. `make_graft_fixtures.py` made it."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import orchestration
from tests.digit_folders import NAMES, write_digits
from tests.orchestration.model.pictures import COLOURS, write_pictures
from tests.released.make_graft_fixtures import MODELS, RUNS, STORED, predictions

EXPECTED = json.loads((STORED / "expected.json").read_text())
TOLERANCE = 1e-4  # the random backbone is drawn in float32, which processors round differently


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setitem(sys.modules, "mlflow", None)


def read(path):
    return json.loads(Path(path).read_text())


def without_novelty(found):
    return {key: value for key, value in found.items() if not key.endswith("novelty")}


def test_status_shows_what_the_release_showed():
    assert orchestration.status() == EXPECTED["status"]


@pytest.mark.parametrize("name", [*RUNS, "sweep", "comparison"])
def test_what_was_finished_is_reused_without_training(name, capsys):
    orchestration.resume(name)
    assert not re.search(r"task \d+/\d+", capsys.readouterr().out)


def test_a_sweep_trains_a_lost_trial_from_the_first_task_that_the_release_shared(capsys):
    shutil.rmtree("runs/sweep/trials/protection=5,seed=2024")
    orchestration.resume("sweep")
    assert set(re.findall(r"task (\d)/2 ", capsys.readouterr().out)) == {"2"}
    assert [folder.name for folder in Path("runs/sweep/shared").iterdir()] == ["58941890028d30c6"]


@pytest.mark.parametrize("name", RUNS)
def test_graft_resumes_within_a_task_to_what_the_release_finished_with(name, capsys):
    results, finished = orchestration.resume(f"{name}-interrupted"), STORED / "runs" / name
    assert "resuming at task 2, step 4" in capsys.readouterr().out
    assert results["accuracy_matrix"] == read(finished / "results.json")["accuracy_matrix"]
    losses = read(f"runs/{name}-interrupted/progress.json")["losses"]
    for part, released in read(finished / "progress.json")["losses"].items():
        assert losses[part] == pytest.approx(released, rel=TOLERANCE, abs=1e-9)
    weights, released = (
        load_file(f"runs/{name}-interrupted/model.safetensors"),
        load_file(finished / "model.safetensors"),
    )
    torch.testing.assert_close({key: weights[key] for key in released}, released, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize(("number", "name"), list(enumerate(MODELS)))
def test_a_model_predicts_and_rejects_as_it_did(number, name):
    expected = pytest.approx(EXPECTED["predictions"][name], abs=10 * TOLERANCE)
    assert predictions(f"models/{number}") == expected
    # A copy has a novelty score of its own, since the earlier one's matrix could tell the training images.
    copied = without_novelty(predictions(orchestration.export(name, "again")))
    assert copied == pytest.approx(without_novelty(EXPECTED["predictions"][name]), abs=10 * TOLERANCE)


@pytest.mark.parametrize(("number", "name"), list(enumerate(MODELS)))
def test_a_model_learns_further_classes_and_ranks_them_as_it_did(number, name):
    """With no image held out, as then. Calibration no longer uses stored features, so the probabilities may differ."""

    def ranking(found):
        return list(without_novelty(found))

    orchestration.learn(f"models/{number}", write_digits("new", NAMES[6:]), ["calibration.held_out=0"], out="grown")
    assert ranking(predictions("grown")) == ranking(EXPECTED["predictions_after_learning"][name])


def test_a_model_stays_calibrated_when_most_of_its_classes_came_by_updates_that_trained():
    orchestration.learn("models/0", write_pictures("first", list(COLOURS)[:4], 6), out="more")
    description = orchestration.learn("more", write_pictures("second", list(COLOURS)[4:], 6), out="most")
    assert all(update["steps"] for update in description["updates"])
    assert description["calibrated"]
