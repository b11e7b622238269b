"""`import perennial`: the commands as functions, and what they return."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import orchestration
import perennial
from orchestration.config.schema import Config
from tests.commands import python_path
from tests.orchestration.model.pictures import KNOWN, settings_for, write_pictures
from tests.tiny import TINY

SMALL = TINY | {"data.classes": 4, "data.tasks": 2, "train.epochs": 1}


@pytest.fixture(autouse=True)
def _without_mlflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)


def test_every_command_is_there_and_every_name_imports():
    assert set(orchestration.__all__) <= set(dir(perennial))
    assert all(getattr(perennial, name) is not None for name in perennial.__all__)
    with pytest.raises(AttributeError, match="no attribute 'runs'"):
        perennial.runs  # noqa: B018


def test_listing_and_refusing_need_no_pytorch():
    program = """
import sys, perennial
assert "cpg/digits" in perennial.recipes() and perennial.status() == []
for call in (lambda: perennial.load("nowhere"), lambda: perennial.run("cpg/digits", {"method.eta": 7})):
    try:
        call()
    except perennial.InputError:
        print("refused")
print({"torch", "ray", "mlflow"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", program], env=python_path(), capture_output=True, text=True)
    assert done.stdout.split() == ["refused", "refused", "set()"], done.stderr


def test_a_run_has_its_stored_figures_and_prints_progress_but_no_table(capsys):
    run = perennial.run("vpt/digits", SMALL, storage="elsewhere", no_ray=True)
    stored, printed = json.loads(Path("elsewhere/vpt-digits/results.json").read_text()), capsys.readouterr().out
    assert "task 2/2" in printed and "average incremental" not in printed
    assert (run.name, run.results, run.validation) == ("vpt-digits", stored, None)
    assert (run.final_accuracy, run.accuracy_matrix) == (stored["final_accuracy"], stored["accuracy_matrix"])
    assert perennial.resume(run.name, storage="elsewhere", no_ray=True) == run
    (status,) = perennial.status(storage="elsewhere")
    assert (status.state, status.final_accuracy) == ("finished", run.final_accuracy)
    assert run.export("model").class_names == [name for task in run.tasks for name in task]
    assert capsys.readouterr().out == ""
    orchestration.status(storage="elsewhere")
    assert "final accuracy" in capsys.readouterr().out


def test_a_runs_settings_are_validated_once(monkeypatch):
    validated, validate = [], Config.model_validate
    monkeypatch.setattr(Config, "model_validate", lambda values: validated.append(values) or validate(values))
    perennial.run("nearest-mean/digits", SMALL, no_ray=True)
    assert len(validated) == 1


def test_a_sweep_exports_its_chosen_trial():
    settings = SMALL | {"data.validation": 0.3}
    sweep = perennial.sweep("frozen/digits", settings, grid={"gaussian.shrinkage": [0.1, 1]}, no_ray=True)
    assert perennial.resume(sweep.name, no_ray=True) == sweep
    assert [trial["gaussian.shrinkage"] for trial in sweep.trials] == [0.1, 1]
    shrinkage = sweep.export("model").description["config"]["gaussian"]["shrinkage"]
    assert sweep.chosen == {"gaussian.shrinkage": shrinkage}


def test_a_model_predicts_learns_and_is_evaluated(capsys, monkeypatch):
    settings = settings_for("nearest-mean") | {"data.source": write_pictures("photos", KNOWN, 8, tests=2)}
    model = perennial.run("frozen/custom", settings, no_ray=True).export("pets")
    capsys.readouterr()
    files = sorted(Path("photos/test").glob("*/*"))
    answers = model.predict("photos/test", top_k=9)
    assert [(answer.path, answer.label) for answer in answers] == [(file, file.parent.name) for file in files]
    assert [len(answer.top) for answer in answers] == [len(KNOWN)] * len(files)
    assert answers[0].top[0] == (answers[0].label, answers[0].probability)
    assert perennial.predict(model, "photos/test", top_k=9) == answers
    (opened,) = perennial.load("pets").predict(Image.open(files[0]))
    assert (opened.label, opened.path) == (answers[0].label, None)
    with pytest.raises(perennial.InputError, match="For images in memory"):
        perennial.predict(model, Image.open(files[0]))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert len(model.predict("~/photos/test")) == len(files)

    more = write_pictures("more", ["purple", "teal"], 8, tests=2)
    (strange, *_) = model.predict("more/test/purple", reject=0.2)
    assert (strange.label, strange.top) == (None, []) and strange.novelty > 0
    updated = model.learn(more, out="pets-2")
    assert (model.class_names, updated.class_names) == (sorted(KNOWN), [*sorted(KNOWN), "purple", "teal"])
    evaluation = updated.evaluate(more, against=model)
    assert (evaluation.accuracy, evaluation.images, evaluation.class_accuracy) == (100, 4, {"purple": 100, "teal": 100})
    assert "teal" not in updated.remove_classes("teal", out="pets-3").class_names
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("lone", [12, "12"])
def test_a_lone_value_is_refused_where_a_list_belongs(lone):
    for command, first, option in [
        (perennial.sweep, "vpt/digits", {"grid": {"train.epochs": lone}}),
        (perennial.sweep, "vpt/digits", {"seeds": lone}),
        (perennial.sweep, "vpt/digits", {"stop_after": lone}),
        (perennial.compare, ["vpt/digits"], {"seeds": lone}),
        (perennial.reproduce, "cpg-table1", {"seeds": lone}),
        (perennial.reproduce, "cpg-table1", {"rows": lone}),
    ]:
        with pytest.raises(perennial.InputError, match="should be a list"):
            command(first, {"train.lr": 0.01}, **option, no_ray=True)
