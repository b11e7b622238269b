"""Each way of installing gives a `perennial` that works outside the checkout."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cl_core.methods.cases import NEEDS, ONE_OF_EACH_FAMILY
from tests.commands import finish, python_path, start, tiny_words
from tests.digit_folders import NAMES, ON_FOLDERS, write_digits
from tests.shared_data import ROOT

pytestmark = pytest.mark.slow
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
EVERY_METHOD = """
import json, sys, orchestration
sys.modules.update(ray=None, mlflow=None)
print("imported from", orchestration.__file__)
for method, changes in json.loads(sys.argv[1]).items():
    orchestration.run(f"{method}/digits", changes, name=method, no_ray=True)
    orchestration.predict(orchestration.export(method, method), "photos/test", csv=f"{method}.csv")
"""


def call(*words, **arguments):
    return subprocess.run(words, check=True, capture_output=True, text=True, **arguments).stdout


@pytest.mark.parametrize("way", ["folder", *(pytest.param(way, marks=pytest.mark.soak) for way in ("wheel", "git"))])
def test_an_installed_perennial_has_every_file_and_runs(way, tmp_path, runs):
    """The tutorials run from a wheel and from git too."""
    source, site = tmp_path / "source", tmp_path / "site"
    for package in ("cl_core", "orchestration", "perennial"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {file.relative_to(source) for file in source.rglob("*") if file.is_file()}
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    requirement = str(source)
    if way == "wheel":
        call(*PIP, "wheel", *OFFLINE, source)
        requirement = str(next(tmp_path.glob("perennial-*.whl")))
    if way == "git":
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], ["commit", "-m", "Source"]):
            call(*git, *words)
        requirement = f"git+{source.as_uri()}"
    call(*PIP, "install", *OFFLINE, "--target", site, requirement)

    assert {file for file in expected if not (site / file).exists()} == set()
    installed = {"program": [site / "bin/perennial"], "env": python_path(site)}
    assert "digits" in finish(start("recipes", **installed))
    if way == "wheel":
        write_digits("photos", NAMES[:4])
        changes = {
            method: ON_FOLDERS | NEEDS.get(method, {}) | {"data.source": "photos", "data.tasks": 2}
            for method in ONE_OF_EACH_FAMILY
        }
        output = finish(start(json.dumps(changes), program=[sys.executable, "-c", EVERY_METHOD], env=installed["env"]))
        assert f"imported from {site}" in output
        for method in changes:
            with Path(f"{method}.csv").open(newline="") as file:
                right = [row["label"].lstrip("'") == Path(row["path"]).parent.name for row in csv.DictReader(file)]
            final = json.loads(Path("runs", method, "results.json").read_text())["final_accuracy"]
            assert 100 * sum(right) / len(right) == pytest.approx(final)
    if way == "git":
        finish(start("run", "cpg/digits", *tiny_words(), "--no-ray", **installed))
        record = json.loads(Path("runs/cpg-digits/record.json").read_text())
        assert record["git_commit"] == call(*git, "rev-parse", "HEAD").strip()
