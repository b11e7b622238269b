"""The commands on streams, few-shot sessions, several sources and replay."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file

import perennial
from tests.commands import Tracked
from tests.image_files import write_images
from tests.tiny import TINY

SMALL = {key: value for key, value in TINY.items() if key != "train.epochs"}
STREAM = SMALL | {"data.scenario": "stream", "data.tasks": 7, "data.phases": 2, "data.classes": 4}


def test_a_comparison_on_a_stream_shows_its_curve_and_who_keeps_images():
    settings = STREAM | {"method.memory_per_class": 2}
    comparison = perennial.compare(["er/digits", "nearest-mean"], settings, name="c", no_ray=True)
    rows = {row[0]: dict(zip(comparison.table.headings, row, strict=True)) for row in comparison.table.rows}
    assert {recipe: row["kept images"] for recipe, row in rows.items()} == {"er": "8", "nearest-mean": "0"}
    results = json.loads(Path("runs/c/trials/er,seed=2024/results.json").read_text())
    assert None in results["accuracy_matrix"][-1]
    assert rows["er"]["anytime accuracy"] == f"{sum(results['accuracy_by_stage']) / 7:.2f}"
    assert all(words in comparison.latex for words in ("Kept images", "Anytime", "tested 7 times", "one pass"))
    assert Path("runs/c/report/anytime.png").exists()
    page = Path("runs/c/report/report.html").read_text()
    assert all(words in page for words in ("Accuracy along the stream", "kept images", "Drift of old images"))
    assert Tracked().history("er,seed=2024", "test/anytime_accuracy")[-1] == (7, results["anytime_accuracy"])


def test_a_stream_is_refused_before_training_with_a_method_that_cannot_take_it():
    for command in (perennial.check, lambda *given: perennial.run(*given, name="r", no_ray=True)):
        with pytest.raises(perennial.InputError, match="These methods can: graft"):
            command("l2p/digits", STREAM)
    assert not Path("runs/r").exists()


def test_a_sweep_over_few_shot_sessions_has_their_figures():
    settings = SMALL | {"data.train_per_class": 10, "train.epochs": 1, "train.first_epochs": 2}
    sweep = perennial.sweep("icarl/digits", settings, grid={"data.shots": [1, 3]}, name="s", no_ray=True)
    for trial in sweep.trials:
        assert {"base_accuracy", "harmonic_accuracy", "validation_novel_accuracy"} <= trial.keys()
        results = json.loads(Path("runs/s/trials", trial["trial"], "results.json").read_text())
        assert results["train_images"] == [18, *[2 * trial["data.shots"]] * 2]


def test_a_replay_model_of_several_sources_holds_no_image_and_no_path(tmp_path):
    for source, classes in {"pets": ["cat", "dog"], "wild": ["dog", "fox"], "more": ["ant", "bee"]}.items():
        write_images(tmp_path / source, classes)
    settings = {key: value for key, value in TINY.items() if not key.startswith("data.")}
    settings |= {"data.source": [tmp_path / "pets", tmp_path / "wild"], "frozen_baseline": False}
    run = perennial.run("der/custom", settings, name="r", no_ray=True)
    assert list(map(sorted, run.tasks)) == [["cat", "dog (pets)"], ["dog (wild)", "fox"]]
    assert run.results["kept_images"] == 16
    assert run.task_given_accuracy >= run.final_accuracy
    model = run.export("model")
    assert not [name for file in Path("model").glob("*.safetensors") for name in load_file(file) if "memory" in name]
    assert str(tmp_path) not in Path("model/model.json").read_text()
    assert model.predict([tmp_path / "wild/fox/0.png"])[0].label in {*run.tasks[0], *run.tasks[1]}
    with pytest.raises(perennial.InputError, match="knows 'dog' from several sources"):
        model.evaluate(tmp_path / "pets")
    with pytest.raises(perennial.InputError, match="replaying earlier images, and a model holds none"):
        model.learn(tmp_path / "more", out="model-2")
