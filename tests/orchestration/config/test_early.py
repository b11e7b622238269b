"""Plain mistakes are refused before PyTorch is imported."""

import json
import subprocess
import sys

from orchestration.config import early
from orchestration.config.resolve import known_fields
from orchestration.config.schema import Config

PROGRAM = """
import json, sys
sys.modules.update(torch=None, ray=None, mlflow=None)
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
    "run cpg/digits --name .a": "cannot name a run",
    "sweep cpg/digits --grid train.lr=0.1,fast": "train.lr is 'fast'",
    "sweep cpg/digits data.source=nowhere --grid method.eta=1,0.9": "does not exist",
    "compare cpg/digits l2p/digitz": "Did you mean l2p/digits?",
    "compare cpg/digits l2p data.tasks=0": "data.tasks is '0'",
    "resume nothing": "holds no run",
    "report nothing": "holds no run",
    "delete nothing": "holds no run",
}


def test_mistakes_are_refused_and_listings_given_without_pytorch():
    commands = json.dumps([*MISTAKES, "recipes", "status", "run --help"])
    errors = subprocess.run([sys.executable, "-c", PROGRAM, commands], capture_output=True, text=True).stderr
    *refusals, rest = errors.split("status 2\n")
    assert rest == "status 0\n" * 3
    assert [wanted for wanted, said in zip(MISTAKES.values(), refusals, strict=True) if wanted not in said] == []


def test_no_real_setting_is_taken_for_a_mistake():
    others = {*known_fields(Config, "cpg"), "footing"} - early._FIELDS.keys()
    assert [key for key in others if early._is_meant_for_these_groups(key)] == []
