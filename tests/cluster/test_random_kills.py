import os
import random
import signal
import sys
import time

import pyarrow.parquet as pq
import pytest

import orchestration
from tests.commands import Tracked, finish, start, tiny_words, wait_until
from tests.shared_data import ROOT
from tests.tiny import TINY

pytestmark = pytest.mark.soak
CHANGES = {"train.epochs": 8, "train.checkpoint_seconds": 0.1}
ETAS = [1, 0.9, 0.5]


def test_25_kills_at_random_moments_end_with_the_unbroken_sweeps_table(tmp_path):
    """Every fifth attempt goes through Ray. The others leave it out, which makes them five times shorter."""
    chooser, root = random.Random(0), tmp_path / "runs/s"
    words = [*tiny_words(CHANGES), "--eta", ",".join(map(str, ETAS)), "--seeds", "1,2", "--name", "s"]
    script = {"program": [sys.executable, str(ROOT / "experiments/sweep_eta.py")], "env": {"LOKY_MAX_CPU_COUNT": "1"}}

    def checkpoints():
        return {*root.glob("*/*/checkpoints/task-*")}

    for kill in range(25):
        before = checkpoints()
        command = start(*words, *(["--no-ray"] if kill % 5 else []), **script)
        if chooser.random() < 0.2:
            time.sleep(chooser.uniform(0, 10))  # while it starts
        else:
            wait_until(lambda before=before: checkpoints() - before, command)
            time.sleep(chooser.uniform(0, 0.5))
        (os.killpg if chooser.random() < 0.5 else os.kill)(command.pid, signal.SIGKILL)
        finish(command, -signal.SIGKILL)
    assert list(root.glob("trials/*/results.json")), "the kills never reached the trials"
    finish(start(*words, **script))

    grid = {"method.eta": ETAS}
    unbroken = orchestration.sweep("cpg/digits", TINY | CHANGES, grid=grid, seeds=[1, 2], storage="whole", no_ray=True)
    assert pq.read_table(root / "trials.parquet").to_pylist() == unbroken.trials
    killed, whole = Tracked(), Tracked("whole")
    for row in unbroken.trials:
        assert killed.histories(row["trial"]) == whole.histories(row["trial"])
