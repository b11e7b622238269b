import json
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import orchestration
from orchestration import InputError, TrainingFailed
from orchestration.storage.store import Store
from tests.commands import FAULTY, Tracked, arm, finish, last_checkpoint, start, tiny_words
from tests.tiny import TINY, assert_identical, learned, tiny_config

pytestmark = pytest.mark.usefixtures("runs")
EVERY_STEP = FAULTY | {"train.checkpoint_seconds": 0}


def run(changes=None, name="a"):
    return orchestration.run("cpg/digits", TINY | (changes or {}), name=name, no_ray=True)


def test_a_run_leaves_its_results_its_model_and_a_config_that_repeats_it(runs, capsys):
    results, learner = run(), learned(tiny_config())
    assert json.loads((runs / "a/results.json").read_text()) == results
    assert results["accuracy_matrix"] == learner.progress.scores()["test"].accuracy_matrix
    assert_identical(load_file(runs / "a/model.safetensors"), learner.model.weights())
    assert [line[:8] for line in capsys.readouterr().out.splitlines() if line.startswith("task")] == [
        f"task {number}/3" for number in (1, 2, 3)
    ]

    orchestration.run(runs / "a/config.yaml", name="again", no_ray=True)
    assert_identical(last_checkpoint(runs / "again"), last_checkpoint(runs / "a"))


def test_a_single_task_runs_through_with_forgetting_undefined(capsys):
    assert run({"data.tasks": 1})["forgetting"] is None
    assert "undefined" in capsys.readouterr().out
    assert Tracked().runs["a"].info.status == "FINISHED"


def test_a_change_that_would_alter_results_is_refused_with_the_difference(runs):
    run()
    before = (runs / "a/config.yaml").read_text()
    with pytest.raises(InputError, match=r"method.eta: 0.99 -> 0.5\n  train.epochs: 2 -> 3"):
        run({"method.eta": 0.5, "train.epochs": 3})
    with pytest.raises(InputError, match="seed: 2024 -> 1"):
        orchestration.resume("a", ["seed=1"])
    assert (runs / "a/config.yaml").read_text() == before
    assert run({"train.checkpoint_seconds": 5, "workers": 1}) == run()


def test_other_backbone_weights_under_the_same_name_are_refused(tmp_path):
    import timm

    changes = FAULTY | {"backbone.weights": "weights.safetensors"}
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "weights.safetensors")
    arm("nan-2-1")
    with pytest.raises(TrainingFailed):
        run(changes)
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="other weights"):
        run(changes)


def test_a_second_process_on_one_run_is_refused():
    with Store().lock("a"), pytest.raises(InputError, match="Another process is working on 'a'"):
        run()


@pytest.mark.parametrize(
    ("changes", "name", "message"),
    [
        ({"data.tasks": 6}, "a", "single class"),
        ({"method.blocks": 7}, "a", "only 6 blocks"),
        ({"workers": 2}, "a", "--no-ray runs a single process"),
        ({}, "../outside", "cannot name a run"),
        ({}, "mlflow.db", "cannot name a run"),
        ({}, "", "cannot name a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(changes, name, message, runs):
    with pytest.raises(InputError, match=message):
        run(changes, name)
    assert [path.name for path in runs.iterdir() if not path.name.startswith(".")] == ["mlflow.db"]


def test_a_folder_of_other_files_is_left_alone(runs):
    (runs / "a").mkdir()
    (runs / "a/config.yaml").write_text("mine")
    with pytest.raises(InputError, match="files that are not a run"):
        run()
    assert (runs / "a/config.yaml").read_text() == "mine"


def test_a_nan_loss_fails_the_run_and_keeps_the_last_good_checkpoint(runs, capsys):
    arm("nan-2-3")
    with pytest.raises(TrainingFailed, match="the loss is nan at task 2, step 3"):
        run(EVERY_STEP)
    assert all(tensor.isfinite().all() for tensor in last_checkpoint(runs / "a").values())
    assert Tracked().runs["a"].info.status == "FAILED"
    assert orchestration.status("a")[0] | {"failure": None} == {
        "name": "a",
        "state": "failed",
        "position": "task 2, step 2",
        "final_accuracy": None,
        "failure": None,
    }

    orchestration.resume("a")
    assert "resuming at task 2, step 2" in capsys.readouterr().out
    assert_identical(last_checkpoint(runs / "a"), learned(tiny_config(FAULTY)).snapshot().tensors)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:1000], lambda content: content[:-1] + bytes([content[-1] ^ 1])]
)
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(damage, runs, capsys):
    arm("crash-2-4")
    with pytest.raises(RuntimeError, match="a bug in the method"):
        run(EVERY_STEP)
    newest = max((runs / "a/checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))

    run(EVERY_STEP)
    output = capsys.readouterr().out
    assert f"warning: the checkpoint {newest.name} is damaged" in output
    assert "resuming at task 2, step 2" in output
    assert_identical(last_checkpoint(runs / "a"), learned(tiny_config(FAULTY)).snapshot().tensors)
    assert [step for step, _ in Tracked().history("a", "loss/cross_entropy")] == list(range(1, 19))


def test_a_run_of_a_later_format_is_refused(runs):
    run()
    record = runs / "a/record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        run()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_gpu_where_there_is_none_is_refused_before_ray_starts(monkeypatch):
    monkeypatch.setattr("orchestration.launch.on_ray.local_ray", None)
    with pytest.raises(InputError, match="no GPU"):
        orchestration.run("cpg/digits", TINY | {"device": "cuda"})


@pytest.mark.slow
def test_no_ray_needs_neither_ray_nor_mlflow_nor_pot(runs):
    hidden = (
        "import sys; sys.modules.update(ray=None, mlflow=None, ot=None); from orchestration.cli import main; main()"
    )
    words = ["run", "cpg/digits", *tiny_words(), "--name", "a", "--no-ray"]
    assert "MLflow is not installed" in finish(start(*words, program=[sys.executable, "-c", hidden]))

    orchestration.resume("a")
    assert len(Tracked().history("a", "test/final_accuracy")) == 3
