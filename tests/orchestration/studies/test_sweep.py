import shutil
from statistics import fmean, stdev

import pyarrow.parquet as pq
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

import orchestration
from orchestration import InputError, TrainingFailed
from orchestration.config.resolve import load_config
from orchestration.reporting.trials import PointResults, choose
from tests.commands import FAULTY, Tracked, arm, last_checkpoint
from tests.tiny import TINY, assert_identical, learned, tiny_config

pytestmark = pytest.mark.usefixtures("runs")


def sweep(etas=(1, 0.5), seeds=None, changes=None, **arguments):
    arguments = {"grid": {"method.eta": etas}, "no_ray": True} | arguments
    return orchestration.sweep("cpg/digits", TINY | (changes or {}), seeds=seeds, name="s", **arguments)


def trained(capsys):
    """(who, task) for each task that was trained since the last call."""
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    return sorted((words[0], int(words[2][0])) for words in lines if words[1:2] == ["task"])


def test_task_1_is_trained_once_per_seed_and_each_trial_equals_a_run_of_its_own(runs, capsys):
    sweep(seeds=[1, 2])
    assert [who for who, task in trained(capsys) if task == 1] == ["shared,seed=1", "shared,seed=2"]
    alone = learned(tiny_config({"method.eta": 0.5, "seed": 2, "data.validation": 0.1}))
    assert_identical(last_checkpoint(runs / "s/trials/eta=0.5,seed=2"), alone.snapshot().tensors)


def test_a_sweep_ends_with_a_table_a_choice_a_plot_and_nested_mlflow_runs(runs, capsys):
    result = sweep(seeds=[1, 2])
    rows, output = pq.read_table(runs / "s/trials.parquet").to_pylist(), capsys.readouterr().out
    assert rows == result.trials
    assert [(row["method.eta"], row["seed"]) for row in rows] == [(1, 1), (1, 2), (0.5, 1), (0.5, 2)]
    accuracies = [row["final_accuracy"] for row in rows[:2]]
    assert f"{fmean(accuracies):.2f} ± {stdev(accuracies):.2f}" in output
    means = {eta: fmean(r["validation_final_accuracy"] for r in rows if r["method.eta"] == eta) for eta in (1, 0.5)}
    assert means[result.chosen["method.eta"]] == max(means.values())
    best = load_config(runs / "s/best.yaml")
    assert (best.method.eta, best.data.validation) == (result.chosen["method.eta"], 0)
    assert Image.open(runs / "s/eta.png").format == "PNG"

    tracked = Tracked()
    parent = tracked.runs.pop("s")
    assert {run.data.tags["mlflow.parentRunId"] for run in tracked.runs.values()} == {parent.info.run_id}
    assert set(tracked.runs) == {row["trial"] for row in rows}
    assert len(tracked.history("eta=0.5,seed=2", "test/final_accuracy")) == 3
    assert Tracked().artifacts("s") == {"best.yaml", "config.yaml", "eta.png", "trials.parquet"}


def test_test_accuracy_never_chooses():
    def setting(eta, validation, test, status="finished"):
        row = {"status": status, "validation_final_accuracy": validation, "validation_forgetting": 0}
        return PointResults({"eta": eta}, [row | {"final_accuracy": test}, row | {"status": "finished"}])

    assert choose([setting(1, 60, 99), setting(2, 70, 10), setting(3, 90, 90, "failed")]).values == {"eta": 2}
    assert sweep(changes={"data.validation": 0}).chosen is None


def test_more_values_and_seeds_train_only_what_is_missing(capsys):
    sweep(etas=[1], seeds=[1])
    capsys.readouterr()
    sweep(etas=["1.0", 0.5], seeds=[1])
    assert trained(capsys) == [("eta=0.5,seed=1", 2), ("eta=0.5,seed=1", 3)]
    assert len(sweep(etas=[1], seeds=[2]).trials) == 4
    assert {who for who, _ in trained(capsys)} == {"shared,seed=2", "eta=1,seed=2", "eta=0.5,seed=2"}
    assert len(Tracked().runs) == 5


def test_a_finished_sweep_shows_its_table_without_ray(runs, capsys, monkeypatch):
    first = sweep()
    capsys.readouterr()
    shutil.rmtree(runs / "s/shared")
    monkeypatch.setattr("orchestration.studies.session.OnRay", None)
    assert sweep(no_ray=False) == first == orchestration.resume("s")
    assert "Chosen on validation data" in capsys.readouterr().out


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_mlflow_database):
    storage = tmp_path_factory.mktemp("finished")
    shutil.copy(empty_mlflow_database, storage)
    sweep(etas=[1], storage=storage)
    return storage / "s"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"changes": {"train.lr": 0.5}}, "train.lr: 0.01 -> 0.5"),
        ({"grid": {"train.lr": [0.1]}}, "searches method.eta, seed, not train.lr, seed"),
        ({"etas": [2]}, "method.eta is 2"),
        ({"etas": []}, "no value for method.eta"),
        ({"changes": {"method.eta": 1}}, "both set and swept"),
        ({"changes": {"method.project_experts": False}}, "method.eta would be ignored"),
        ({"grid": {"workers": [1, 2]}}, "does not change results"),
    ],
)
def test_any_other_change_to_a_sweep_is_refused(arguments, message, runs, finished):
    shutil.copytree(finished, runs / "s")
    before = sorted(runs.glob("s/**/*"))
    with pytest.raises(InputError, match=message):
        sweep(**arguments)
    assert sorted(runs.glob("s/**/*")) == before


@pytest.mark.parametrize(("fault", "reason"), [("nan-2-1", "the loss is nan"), ("crash-2-1", "a bug in the method")])
def test_one_failed_trial_does_not_stop_the_others(fault, reason, runs):
    arm(fault)
    with pytest.raises(TrainingFailed, match=f"1 of 2 trials failed:\n  eta=1,seed=2024: .*{reason}"):
        sweep(changes=FAULTY)
    assert pq.read_table(runs / "s/trials.parquet")["status"].to_pylist() == ["failed", "finished"]
    assert {name: run.info.status for name, run in Tracked().runs.items()} == {
        "s": "FAILED",
        "eta=1,seed=2024": "FAILED",
        "eta=0.5,seed=2024": "FINISHED",
    }
    assert [row["status"] for row in orchestration.resume("s").trials] == ["finished", "finished"]


def test_a_failed_first_task_fails_only_its_own_seed():
    arm("nan-1-1")
    with pytest.raises(TrainingFailed, match="2 of 4 trials failed"):
        sweep(seeds=[1, 2], changes=FAULTY)
    assert [row["state"] for row in orchestration.status("s")] == ["failed", "finished"] * 2


def test_a_grid_over_several_keys_and_methods_keeps_its_trials_apart(runs):
    result = sweep(grid={"method.name": ["vpt", "tests.faulty:Faulty"], "train.lr_drops": ["", "0.2,0.5"]})
    assert len({row["trial"] for row in result.trials}) == len(list(runs.glob("s/trials/*"))) == 4
    assert [row["train.lr_drops"] for row in result.trials] == [[], [0.2, 0.5]] * 2


def test_a_finished_sweep_cannot_grow_on_other_backbone_weights_or_by_an_override(tmp_path):
    changes = {"backbone.weights": "weights.safetensors"}
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "weights.safetensors")
    sweep(etas=[1], changes=changes)
    with pytest.raises(InputError, match=r"sweeps method\.eta"):
        orchestration.resume("s", ["method.eta=0.5"])
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="other weights"):
        sweep(etas=[0.5], changes=changes)
