"""Runs Perennial as a user does, and reads what it left."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from safetensors.torch import load_file

from orchestration.storage.store import Store
from orchestration.tracking.backend import import_mlflow, tracking_uri
from tests.shared_data import ROOT
from tests.tiny import TINY

PERENNIAL = [sys.executable, "-m", "orchestration"]
FAULTY = {"method.name": "tests.faulty:Faulty"}
STARTUP = ROOT / "tests/startup"


def python_path(packages=ROOT):
    return {"PYTHONPATH": os.pathsep.join(map(str, [packages, STARTUP]))}


def tiny_words(changes=None):
    return [f"{key}={value}" for key, value in (TINY | (changes or {})).items()]


def start(*words, program=PERENNIAL, env=None):
    """In a process group of its own, as a shell starts a command."""
    return subprocess.Popen(
        [*program, *words],
        env=os.environ | python_path() | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # tests run in the background ignore it
    )


def finish(process, status=0):
    """The output of a command, which must end with this status."""
    try:
        output, _ = process.communicate(timeout=900)
    except subprocess.TimeoutExpired as hung:
        processes = subprocess.getoutput("ps -eo pid,ppid,stat,etime,time,wchan:20,comm")
        raise AssertionError(f"It has not ended.\n{(hung.output or b'').decode()}\n{processes}") from None
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_until(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.1)


def arm(fault):
    """Order a fault of `tests.faulty`. The file disappears when it fires."""
    file = Path(os.environ["FAULTS"]) / fault
    file.touch()
    return file


def last_checkpoint(run):
    return load_file(max(Path(run, "checkpoints").glob("task-*")))


class Tracked:
    def __init__(self, storage="runs"):
        self.client = import_mlflow().MlflowClient(tracking_uri(Store(storage)))
        runs = self.client.search_runs([self.client.get_experiment_by_name("perennial").experiment_id])
        self.runs = {run.info.run_name: run for run in runs}
        assert len(self.runs) == len(runs), "a run was opened twice"

    def history(self, name, key):
        points = self.client.get_metric_history(self.runs[name].info.run_id, key)
        return sorted((point.step, point.value) for point in points)

    def histories(self, name):
        return {key: self.history(name, key) for key in self.runs[name].data.metrics if key != "seconds"}

    def artifacts(self, name, folder=None):
        return {Path(found.path).name for found in self.client.list_artifacts(self.runs[name].info.run_id, folder)}
