"""Figures mean what they say."""

import json
import math
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import orchestration
from cl_core.models import cpu_kernels
from orchestration.config.resolve import load_config
from orchestration.model.predictor import Predictor
from orchestration.reporting.groups import gather, run_folders
from orchestration.reporting.tables import report_tables
from orchestration.storage.store import Store
from tests.released.make_fixtures import HERE
from tests.tiny import TINY, learner_for, tiny_config


def read(file):
    return json.loads(Path(file).read_text())


def edit(file, change):
    Path(file).write_text(json.dumps(change(read(file))))


def report_on(*names):
    groups, notes = gather(run_folders(Store(), list(names)))
    return report_tables(groups), " ".join(notes)


def test_results_count_what_trained_and_the_steps_taken():
    width, experts, length, classes = 64, 4, 2, 4
    results = read("runs/a/results.json")
    prompts, router_and_its_noise, heads = experts * length * width, 2 * experts * width, classes * (width + 1)
    assert results["trained_parameters"] == prompts + router_and_its_noise + heads
    assert results["steps"] == [math.ceil(14 / 6)] * 2
    results = orchestration.run("nearest-mean/digits", TINY, name="means", no_ray=True)
    assert (results["trained_parameters"], results["steps"]) == (0, [0, 0, 0])


def test_a_report_leaves_out_the_releases_parameter_count_until_it_is_recounted():
    shutil.copytree(HERE / "stored/runs/finished", "runs/old")
    (_, costs, _), notes = report_on("old")
    assert costs.rows[0][2] == "-" and "counted buffers too" in notes
    Path("runs/old/results.json").unlink()
    orchestration.resume("old")
    (_, costs, _), notes = report_on("old")
    assert costs.rows[0][2] == f"{(read('runs/a/results.json')['trained_parameters'] + 2 * 65) / 1000:.2f}"
    assert not notes


def test_a_report_says_what_share_was_held_out():
    assert "These runs held out 30% of the training images" in report_on("s")[1]
    assert "held out" not in report_on("a")[1]


def test_auto_precision_is_stored_resolved():
    for file in ("record.json", "results.json", "model/model.json"):
        assert {read(f"{run}/{file}")["precision"] for run in ("runs/a", "runs/s/trials/eta=1,seed=2024")} == {
            "float32"
        }


def test_auto_is_bf16_on_a_processor_that_has_it_but_what_began_in_float32_stays_in_it(monkeypatch):
    def run(name, has_bf16):
        monkeypatch.setattr(cpu_kernels, "has_bf16", lambda: has_bf16)
        return orchestration.run("nearest-mean/digits", settings, name=name, no_ray=True)["precision"]

    monkeypatch.setattr(cpu_kernels, "_OneDNNLinears", nullcontext)  # their bf16 needs a processor that really has it
    settings = {"backbone.name": "vit_tiny_patch16_224", "backbone.weights": "random", "backbone.image_size": 16}
    settings |= {"data.classes": 2, "data.tasks": 1, "data.test_per_class": 2, "train.precision": "auto"}
    assert (run("slow", has_bf16=False), run("fast", has_bf16=True)) == ("float32", "bf16")
    assert learner_for(tiny_config(settings)).model.precision == "float32", "CPG may lose accuracy in bf16"
    assert orchestration.load("runs/slow/model").model.precision == "float32"
    assert orchestration.load("runs/fast/model").model.precision == "bf16"
    Path("runs/slow/results.json").unlink()
    assert run("slow", has_bf16=True) == "float32"
    # As a trial of an earlier release that has not begun.
    edit("runs/fast/record.json", lambda old: old | {"precision": None, "versions": {"perennial": "0.2.0"}})
    shutil.rmtree("runs/fast/checkpoints")
    Path("runs/fast/results.json").unlink()
    assert run("fast", has_bf16=True) == "float32"


def test_leaving_bf16_gets_a_warning_in_resuming_and_in_predicting(capsys):
    shutil.copytree(HERE / "stored/runs/interrupted", "runs/moved")
    record = read("runs/moved/record.json")
    record["config"]["train"]["precision"] = "auto"
    edit("runs/moved/record.json", lambda _: record | {"precision": "bf16"})
    shutil.rmtree("runs/moved/checkpoints")
    orchestration.resume("moved")
    assert "trained in bf16, but train.precision=auto gives float32" in capsys.readouterr().out
    assert read("runs/moved/record.json")["precision"] == "float32"

    edit(
        "model/model.json", lambda stored: {k: v for k, v in stored.items() if k != "checksums"} | {"precision": "bf16"}
    )
    Predictor("model", ["train.precision=bf16"])
    assert not capsys.readouterr().out
    Predictor("model")
    assert "trained in bf16" in capsys.readouterr().out


@pytest.fixture
def warnings_of(monkeypatch, capsys):
    monkeypatch.setattr("orchestration.execute.Executor.submit", lambda *_: None)
    return lambda _: capsys.readouterr().out


def test_a_method_on_anothers_recipe_is_told_what_it_inherits(warnings_of):
    warned = warnings_of(orchestration.run("cpg/digits", ["method.name=l2p", "train.lr=0.5"]))
    assert warned.count("warning") == 1
    with pytest.raises(orchestration.InputError, match="l2p would train with another method's settings") as swept:
        orchestration.sweep("cpg/digits", grid={"method.name": ["cpg", "l2p"], "train.lr": [1, 2]})
    with pytest.raises(orchestration.InputError, match="l2p would train with another method's settings"):
        orchestration.sweep("cpg/digits", search={"space": {"method.name": ["cpg", "l2p"]}})
    for said in (warned, str(swept.value)):
        assert "method.temperature=3 (its own: 1)" in said and "method.length=8" in said and "train.lr=" not in said
        assert "`perennial compare cpg/digits l2p/digits`" in said
    assert "method.temperature=3" in warnings_of(orchestration.run("runs/a/config.yaml", ["method.name=l2p"]))


@pytest.mark.parametrize("method", ["cpg", "vpt", "tests.faulty:Faulty"])
def test_a_method_on_its_own_settings_and_a_users_class_get_no_warning(method, warnings_of):
    assert not warnings_of(orchestration.run("cpg/digits", {"method.name": method}))


def test_the_paper_recipes_follow_the_authors_schedules():
    cpg, coda = (load_config(f"{method}/cifar100-10").train for method in ("cpg", "coda-prompt"))
    assert [cpg.rate(epoch) for epoch in range(100)] == pytest.approx([1e-2] * 40 + [1e-3] * 30 + [1e-4] * 30)
    waves = [math.cos(99 * math.pi * step / (200 * 19)) for step in [0, *range(19)]]
    assert [coda.rate(epoch) for epoch in range(20)] == pytest.approx([1e-3 * wave for wave in waves])
