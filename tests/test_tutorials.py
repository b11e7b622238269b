"""The tutorials' code blocks, on a tiny random ViT and with Perennial installed outside the checkout."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import Tracked, finish, python_path, start
from tests.shared_data import ROOT

pytestmark = pytest.mark.slow
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
TINY_VIT = ["backbone.name=test_vit", "backbone.weights=random", "backbone.image_size=32"]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven"]


def call(*words):
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def install(way, folder):
    source, site = folder / "source", folder / "site"
    for package in ("cl_core", "orchestration", "perennial"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    if way == "wheel":
        call(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source)
        requirement = next(folder.glob("perennial-*.whl"))
    else:
        for words in (["init", "--quiet"], ["add", "."], ["commit", "-m", "Source"]):
            call("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com", *words)
        requirement = f"git+{source.as_uri()}"
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    return site


@pytest.fixture
def follow(way, runs, tmp_path_factory):
    """Follows a page, and gives a function for what the one step that starts with some text printed."""
    site = install(way, tmp_path_factory.mktemp(way))

    def follow(page, *overrides):
        reader = [sys.executable, ROOT / "tests/examples/follow_tutorial.py"]
        finish(start(ROOT / "docs" / page, *TINY_VIT, *overrides, program=reader, env=python_path(site)))
        transcript = json.loads(Path("transcript.json").read_text())
        assert Path(transcript["installed"]).is_relative_to(site)

        def printed(beginning):
            (output,) = [output for step, output in transcript.items() if step.startswith(beginning)]
            return output

        return printed

    return follow


def read(file):
    return json.loads(Path(file).read_text())


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
def test_the_engineers_model_rejects_a_flower_and_learns_two_more_classes(follow):
    printed = follow("tutorial-photos.md")

    first = read("model-1/model.json")
    (task,) = first["tasks"]
    assert task["test_accuracy"] > 60 and task["frozen_accuracy"] > 60
    assert f"graft {task['test_accuracy']:.2f}, frozen" in printed("perennial train photos --out")
    assert set(first["class_names"]) == set(DIGITS[:6])
    followed = printed("perennial train photos --from")
    assert "Added the class six" in followed and "The check passed" in followed
    for name in ("model-2", "model-3"):
        assert set(read(f"{name}/model.json")["class_names"]) == set(DIGITS)

    before = dict(line.split()[:2] for line in printed("perennial predict").splitlines())
    assert before["unsorted/flower.png"] == "(unknown)"
    assert sum(before[f"unsorted/{name}.png"] == name for name in DIGITS[:6]) >= 4

    *labelled, (_, accuracy) = [line.split()[:2] for line in printed("import perennial").splitlines()]
    assert {("six.png", "six"), ("seven.png", "seven")} <= set(map(tuple, labelled))
    assert float(accuracy) > 60
    assert f"Accuracy on 40 images of known classes: {float(accuracy):.2f}" in printed("perennial evaluate")
    assert "Added since: seven, six" in printed("perennial evaluate")


@pytest.mark.parametrize("way", ["git", pytest.param("wheel", marks=pytest.mark.soak)])
def test_the_researchers_method_joins_the_comparison_with_its_extra_loss(follow):
    printed = follow("tutorial-research.md", "data.classes=4", "data.tasks=2", "data.train_per_class=16")

    assert f"{read('runs/cpg-digits/results.json')['final_accuracy']:.2f}" in printed("perennial run")
    rows = [line.split() for line in printed("import perennial").splitlines()]
    accuracies = {(row[0], row[1]): float(row[2]) for row in rows if len(row) == 3 and row[1] in ("1", "2")}
    assert accuracies.keys() == {(recipe, seed) for recipe in ("frozen", "cpg", "Anchored") for seed in "12"}
    for (recipe, seed), accuracy in accuracies.items():
        (stored,) = Path("runs/study/trials").glob(f"{recipe.lower()},seed={seed}*/results.json")
        assert accuracy == pytest.approx(read(stored)["final_accuracy"], abs=0.051) and accuracy > 75

    (trial,) = Path("runs/study/trials").glob("anchored,seed=1*")
    first, *later = (value for _, value in Tracked().history(trial.name, "loss/anchor"))
    assert first == pytest.approx(0, abs=1e-6) and max(later) > 1e-5, "the update starts as zero, and then trains"

    with Path("report/results.csv").open(newline="") as file:
        assert len(list(csv.DictReader(file))) == 3
    assert "Anchored" in Path("report/report.html").read_text()
    assert {".png", ".pdf"} <= {file.suffix for file in Path("report").glob("*-drift.*")}
