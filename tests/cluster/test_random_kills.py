import os
import random
import signal
import sys
import time

import pyarrow.parquet as pq
import pytest

import orchestration
from tests.commands import Tracked, finish, start, tiny_words
from tests.shared_data import ROOT
from tests.tiny import TINY

pytestmark = pytest.mark.soak
CHANGES = {"train.epochs": 10, "train.checkpoint_seconds": 0}
ETAS = [1, 0.9, 0.5]


def test_25_kills_at_random_moments_end_with_the_unbroken_sweeps_table(tmp_path):
    """Every fifth attempt goes through Ray. The others leave it out, which makes them five times shorter."""
    chooser, root = random.Random(0), tmp_path / "runs/s"
    words = [*tiny_words(CHANGES), "--eta", ",".join(map(str, ETAS)), "--seeds", "1,2", "--name", "s"]
    script = {"program": [sys.executable, str(ROOT / "experiments/sweep_eta.py")], "env": {"LOKY_MAX_CPU_COUNT": "1"}}

    def checkpoints():
        return {*root.glob("*/*/checkpoints/task-*")}

    def wait_for_checkpoints(command, count, seconds):
        """Counting them bounds what an attempt gets done, so that the sweep outlasts the kills on any machine."""
        before, seen, deadline = checkpoints(), set(), time.monotonic() + seconds
        while len(seen - before) < count and time.monotonic() < deadline:
            assert command.poll() is None, command.communicate()[0]
            seen |= checkpoints()
            time.sleep(0.01)
        return len(seen - before) >= count

    for kill in range(25):
        command = start(*words, *(["--no-ray"] if kill % 5 else []), **script)
        while_it_starts = chooser.random() < 0.2
        count, seconds = chooser.randint(1, 14), chooser.uniform(0, 10) if while_it_starts else 600
        assert wait_for_checkpoints(command, count, seconds) or while_it_starts, "the sweep hangs"
        time.sleep(chooser.uniform(0, 0.05))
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
