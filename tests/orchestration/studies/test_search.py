import json
import runpy
import signal
import sys
from statistics import median

import pytest
from PIL import Image

import orchestration
from orchestration import InputError, Interrupted
from orchestration.config.layers import recipe_layers
from orchestration.devices import Node
from orchestration.launch.recorder import Recorder
from orchestration.studies.sweep.space import propose, read_search
from tests.commands import Tracked, last_checkpoint, tiny_words
from tests.shared_data import ROOT
from tests.tiny import TINY, assert_identical

pytestmark = pytest.mark.usefixtures("runs")
SPACE = {"method.eta": {"low": "0.5", "high": "1"}, "method.scaling": ["frobenius", "Projector"]}
QUICK = TINY | {"data.validation": 0.4, "train.epochs": 1}


def search(name, points=6, space=SPACE):
    description = {"space": space, "points": points, "per_round": 4}
    return orchestration.sweep("cpg/digits", QUICK, search=description, name=name, no_ray=True)


def test_proposals_stay_in_the_space_keep_their_types_and_close_in_on_the_best():
    space = {"train.lr": {"low": "1e-4", "high": "1", "log": "true"}, "method.top_k": {"low": 1, "high": 8}}
    searcher, history = read_search({"space": space, "points": 40}, recipe_layers("cpg/digits")), []
    while points := propose(searcher, history):
        history += [(point, -abs(point["train.lr"] - 0.3)) for point in points]
    rates = [point["train.lr"] for point, _ in history]
    assert len({json.dumps(point) for point, _ in history}) == 40
    assert all(1e-4 <= rate <= 1 for rate in rates)
    assert {point["method.top_k"] for point, _ in history} <= set(range(1, 9))
    assert 0.1 < median(rates[20:]) < 0.6  # drawing at random would give about 0.01


def test_a_search_ends_when_no_new_point_is_left():
    assert len(search("s", space={"method.scaling": ["frobenius", "projector"]}).trials) == 2


def test_an_interrupted_search_resumes_with_its_history_and_can_be_extended(runs, monkeypatch):
    unbroken, finish = search("unbroken"), Recorder.finish

    def press_ctrl_c_in_the_second_round(*arguments):
        finish(*arguments)
        if len(list(runs.glob("s/trials/*/results.json"))) == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Recorder, "finish", press_ctrl_c_in_the_second_round)
    with pytest.raises(Interrupted):
        search("s")
    assert orchestration.status()[0]["position"] == "5 of 6 trials"
    assert orchestration.resume("s") == unbroken
    assert len(list(runs.glob("s/shared/*"))) == 1
    assert Image.open(runs / "s/scaling.png").format == "PNG"

    assert search("s", points=7).trials[:6] == unbroken.trials
    with pytest.raises(InputError, match="another search"):
        search("s", space={"method.eta": [1, 0.5]})


def test_weak_points_stop_between_tasks_and_the_others_are_unchanged(runs):
    def sweep(name, **arguments):
        changes = QUICK | {"data.train_per_class": 20}
        grid = {"train.lr": [1e-3, 0.1, 1, 10]}
        return orchestration.sweep("cpg/digits", changes, grid=grid, name=name, no_ray=True, **arguments)

    stopping, tracked = sweep("s", stop_after=[2]), Tracked()
    early = {row["trial"]: tracked.history(row["trial"], "validation/final_accuracy")[1][1] for row in stopping.trials}
    weak = {trial for trial, accuracy in early.items() if accuracy < median(early.values())}
    assert weak == {row["trial"] for row in stopping.trials if row["status"] == "stopped"} != set()
    assert all(len(list(runs.glob(f"s/trials/{trial}/tasks/*"))) == 2 for trial in weak)
    assert orchestration.status()[0]["state"] == "finished"
    assert orchestration.resume("s") == stopping

    assert sweep("s").trials == sweep("whole").trials
    for trial in early:
        assert_identical(last_checkpoint(runs / "s/trials" / trial), last_checkpoint(runs / "whole/trials" / trial))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("space: {method.etta: [1]}", "Did you mean method.eta"),
        ("space: {method.eta: {low: 0.5, high: 2}}", "method.eta is '2'"),
        ("space: {method.eta: {low: 1, high: 0.5}}", "low < high"),
        ("space: {method.eta: {low: 0, high: 1, log: yes}}", "low > 0 for log"),
        ("space: {method.eta: {min: 0, max: 1}}", "method.eta needs a list of values, or low and high"),
        ("space: {method.alpha_x: [1, 10]}", "would be ignored"),
        ("space: {seed: [1, 2]}", "--seeds"),
        ("trials: 3\nspace: {method.eta: [1]}", "trials: Extra inputs are not permitted. Its keys are space, points"),
    ],
)
def test_a_bad_search_file_is_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "search.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        orchestration.sweep("cpg/digits", TINY, search="search.yaml", no_ray=True)


@pytest.mark.parametrize(
    ("script", "flags", "plots"),
    [
        ("sweep_alpha", ["--alpha-x", "10,1e5", "--alpha-a", "1"], ["alpha_a", "alpha_x"]),
        ("sweep_fusion", ["--lambda-base", "0.1,0.5", "--strength", "1"], ["attribution_strength", "lambda_base"]),
    ],
)
def test_each_script_shares_task_1_among_trials_that_differ(script, flags, plots, runs, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script, *tiny_words(), *flags, "--no-ray", "--name", "s"])
    with pytest.raises(SystemExit) as exit:
        runpy.run_path(str(ROOT / f"experiments/{script}.py"), run_name="__main__")
    assert exit.value.code == 0
    assert sorted(plot.stem for plot in runs.glob("s/*.png")) == plots
    assert len(list(runs.glob("s/shared/*"))) == 1
    first, second = (trial.read_bytes() for trial in runs.glob("s/trials/*/model.safetensors"))
    assert first != second


def test_the_default_sweep_divides_eight_devices_among_its_trials(monkeypatch, capsys):
    """Only the layout, since sixteen workers take minutes to start. `test_on_ray.py` trains half of it."""
    monkeypatch.setattr("orchestration.launch.on_ray.this_machine", lambda _: Node(8, 0, 2**40))
    monkeypatch.setattr("orchestration.launch.on_ray.OnRay.start", lambda _: sys.exit("before Ray starts"))
    monkeypatch.setattr(sys, "argv", ["sweep_eta", *tiny_words({"train.batch_size": 13})])
    with pytest.raises(SystemExit, match="before Ray starts"):
        runpy.run_path(str(ROOT / "experiments/sweep_eta.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "shared first task: 8 workers with 1 core each" in output
    assert "trials: 4, 4 at a time, each on 2 workers with 1 core each" in output
