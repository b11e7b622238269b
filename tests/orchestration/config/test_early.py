"""Plain mistakes are refused before PyTorch is imported."""

import json
import shutil
import subprocess
import sys

import pytest

from cl_core.methods import METHODS, find_method, find_settings
from tests.released.make_fixtures import HERE

PROGRAM = """
import json, sys
sys.modules.update(torch=None, torchvision=None, timm=None, ray=None, mlflow=None)
from orchestration.cli import main
for words in json.loads(sys.argv[1]):
    try:
        main(words.split())
    except SystemExit as exit:
        print("status", exit.code, file=sys.stderr)
"""
MISTAKES = {
    "run cpg/digts": "Did you mean cpg/digits?",
    "run cpg/digits data.source=nowhere": "does not exist",
    "run graft/custom": "needs your images",
    "run cpg/digits backbone.weights=nowhere.pt": "not `pretrained`, `random` or a file",
    "run cpg/digits train.epohcs=2": "Did you mean train.epochs?",
    "run cpg/digits trian.lr=1": "Did you mean train.lr?",
    "run cpg/digits epochs=2": "Did you mean train.epochs?",
    "run cpg/digits train.lr=-1": "train.lr is '-1', but it should be greater than 0",
    "run cpg/digits device=gpu": "device is 'gpu'",
    "run cpg/digits seed=x": "seed is 'x'",
    "run cpg/digits method.eta=5": "method.eta is '5', but it should be less than or equal to 1",
    "run cpg/digits method.etaa=1": "Did you mean method.eta?",
    "run cpg/digits method.name=nope": "which is not a method",
    "run l2p/digits method.top_k=11": "but method.pool is only 10",
    "run cpg/digits method.energy=0.5": "would be ignored",
    "run graft/digits gaussian.shrinkage=-1": "gaussian.shrinkage is '-1'",
    "run graft/digits readout.blocks=-1": "readout.blocks is '-1'",
    "run cpg/digits images.augment=x": "images.augment is ['x']",
    "check cpg/digits method.eta=5": "method.eta is '5'",
    "check cpg/digits data.source=nowhere": "does not exist",
    "check cpg/digits backbone.weights=nowhere.pt": "not `pretrained`, `random` or a file",
    "run cpg/digits --name .a": "cannot name a run",
    "sweep cpg/digits --name a/b": "cannot name a run",
    "compare cpg/digits l2p --name a/b": "cannot name a run",
    "run graft": "such as graft/digits, or graft/custom",
    "sweep cpg/digits --grid train.lr=0.1,fast": "train.lr is 'fast'",
    "sweep cpg/digits data.source=nowhere --grid method.eta=1,0.9": "does not exist",
    "sweep cpg/digits --grid method.eta=1,5": "method.eta is '5'",
    "sweep cpg/digits --search search.yaml": "method.eta is '5'",
    "compare cpg/digits l2p method.pool=0": "method.pool is '0'",
    "compare cpg/digits l2p data.source=nowhere": "does not exist",
    "compare cpg/digits l2p/digitz": "Did you mean l2p/digits?",
    "compare cpg/digits l2p data.tasks=0": "data.tasks is '0'",
    "resume nothing": "holds no run",
    "resume finished method.eta=5": "method.eta is '5'",
    "resume finished data.source=nowhere": "does not exist",
    "resume sweep method.etaa=1": "Did you mean method.eta?",
    "resume sweep workers=x": "workers is 'x'",
    "report nothing": "holds no run",
    "delete nothing": "holds no run",
    **{f"run {name}/digits method.temperature=0": "method.temperature is '0'" for name in METHODS},
}


def test_mistakes_are_refused_and_listings_given_without_pytorch(tmp_path):
    shutil.copytree(HERE / "stored/runs", "runs")
    (tmp_path / "search.yaml").write_text("space: {method.eta: {low: 0, high: 5}}")
    commands = json.dumps([*MISTAKES, "recipes", "status", "run --help"])
    errors = subprocess.run([sys.executable, "-c", PROGRAM, commands], capture_output=True, text=True).stderr
    *refusals, rest = errors.split("status 2\n")
    assert rest == "status 0\n" * 3
    assert [wanted for wanted, said in zip(MISTAKES.values(), refusals, strict=True) if wanted not in said] == []


@pytest.mark.parametrize("name", METHODS)
def test_the_settings_that_are_checked_are_the_methods_own(name):
    assert find_settings(name) is find_method(name).Settings
