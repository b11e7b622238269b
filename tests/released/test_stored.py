"""What the first release stored opens, continues and predicts as it did there. `make_fixtures.py` made it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import orchestration
from orchestration.storage import provenance
from tests.commands import last_checkpoint
from tests.released.make_fixtures import HERE, learn, predictions, report_tables, run, sweep

STORED, EXPECTED = HERE / "stored", json.loads((HERE / "expected.json").read_text())
# The runs are in float64, but their random backbone is drawn in float32, which processors round differently.
TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setitem(sys.modules, "mlflow", None)


def read(path):
    return json.loads(Path(path).read_text())


def assert_close(tensors, released):
    torch.testing.assert_close({name: tensors[name] for name in released}, released, rtol=TOLERANCE, atol=TOLERANCE)


def test_status_shows_what_the_release_showed():
    assert orchestration.status() == EXPECTED["status"]


def test_a_finished_run_is_reused_without_training_or_warning(capsys):
    assert run("finished") == orchestration.resume("finished") == read(STORED / "runs/finished/results.json")
    output = capsys.readouterr().out
    assert "Training" not in output
    assert "warning" not in output


def test_a_run_resumes_within_a_task_to_what_the_release_finished_with(capsys):
    assert {"optimizer", "before"} <= {name.partition(".")[0] for name in last_checkpoint("runs/interrupted")}
    results, finished = orchestration.resume("interrupted"), STORED / "runs/finished"
    output = capsys.readouterr().out
    assert "resuming at task 2, step 4" in output
    assert "warning" not in output
    for key in ("accuracy_matrix", "tasks", "steps", "test_images"):
        assert results[key] == read(finished / "results.json")[key]
    losses = read("runs/interrupted/progress.json")["losses"]
    for part, released in read(finished / "progress.json")["losses"].items():
        assert losses[part] == pytest.approx(released, rel=TOLERANCE)
    assert_close(last_checkpoint("runs/interrupted"), last_checkpoint(finished))
    assert_close(load_file("runs/interrupted/model.safetensors"), load_file(finished / "model.safetensors"))


@pytest.mark.parametrize("name", ["finished", "sweep"])
def test_resuming_records_the_methods_code_so_that_a_later_edit_warns(name, monkeypatch, capsys):
    orchestration.resume(name)
    assert "warning" not in capsys.readouterr().out
    monkeypatch.setattr(provenance, "method_source_hash", lambda _: "edited")
    orchestration.resume(name)
    assert "warning: the source of cpg has changed" in capsys.readouterr().out


def test_a_new_value_of_a_sweep_starts_from_the_stored_first_task(capsys):
    trials = sweep([0.5]).trials
    trained = [line.split()[:3] for line in capsys.readouterr().out.splitlines() if "  task " in line]
    assert trained == [["eta=0.5,seed=2024", "task", "2/2"]]
    assert len(list(Path("runs/sweep/shared").iterdir())) == 1
    for now, released in zip(trials, EXPECTED["extended_sweep"], strict=True):
        assert now["new_task_loss"] == pytest.approx(released["new_task_loss"], rel=TOLERANCE)
        exact = released.keys() - {"new_task_loss"}
        assert {key: now[key] for key in exact} == {key: released[key] for key in exact}


def test_a_report_has_the_released_tables():
    assert report_tables(["finished", "sweep"]) == EXPECTED["report"]


def test_a_stored_run_groups_with_a_new_one(monkeypatch):
    monkeypatch.setattr("orchestration.reporting.page.draw_close_up", lambda *_: None)
    monkeypatch.setattr("orchestration.reporting.page.draw_comparisons", lambda *_: None)
    record = read("runs/finished/record.json")
    del record["config"]["train"]["clip_norm"]  # as if this setting, too, had come later
    Path("runs/finished/record.json").write_text(json.dumps(record))
    run("new", {"seed": 1})
    (row,) = report_tables(["finished", "new"])["results"].splitlines()[2:]
    assert row.startswith("| cpg | 2 |")


def test_an_exported_model_predicts_as_it_did():
    assert predictions("model") == pytest.approx(EXPECTED["predictions"], abs=10 * TOLERANCE)
    assert predictions(orchestration.export("finished", "again")) == predictions("model")


def test_an_exported_model_learns_a_further_task_as_it_did():
    assert predictions(learn("model")) == pytest.approx(EXPECTED["predictions_after_learning"], abs=10 * TOLERANCE)
