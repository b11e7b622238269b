"""A user with a checkout on one test host, and a cluster on others."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
import yaml

import orchestration
from orchestration.cluster import MLFLOW_PORT
from tests.commands import FAULTY, Tracked, finish, tiny_words
from tests.shared_data import ROOT
from tests.tiny import TINY

# In float64, results do not depend on how many workers were left.
SETTINGS = {"train.precision": "float64", "train.checkpoint_seconds": 0, "track_statistics": True}
SWEEP = ["python", "experiments/sweep_eta.py", "--eta", "1,0.5"]
FIGURES = ["trial", "final_accuracy", "forgetting", "average_incremental_accuracy", "validation_final_accuracy"]
_READ_MLFLOW = """
import json, sys, mlflow
client = mlflow.MlflowClient(sys.argv[1])
experiment = [client.get_experiment_by_name("perennial").experiment_id]
(parent,) = client.search_runs(experiment, f"run_name = '{sys.argv[2]}'")
print(json.dumps([[run.info.run_name, run.info.status, len(client.list_artifacts(run.info.run_id, "tasks/003")), {
    key: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key))
    for key in run.data.metrics if key != "seconds"}]
    for run in client.search_runs(experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'")]))
"""


def ask_mlflow(head, script, *words):
    """The last line that a script prints on the head, given MLflow's address and these words."""
    address = f"http://127.0.0.1:{MLFLOW_PORT}"
    return head.run("env", "MLFLOW_DISABLE_TELEMETRY=true", "python", "-c", script, address, *words).splitlines()[-1]


def unbroken_sweep(storage):
    """The table and the MLflow histories that every disturbed sweep must end with."""
    changes = TINY | FAULTY | SETTINGS
    rows = orchestration.sweep(
        "cpg/digits", changes, grid={"method.eta": [1, 0.5]}, storage=storage, no_ray=True
    ).trials
    tracked = Tracked(storage)
    return [[row[key] for key in FIGURES] for row in rows], {
        row["trial"]: tracked.histories(row["trial"]) for row in rows
    }


class User:
    def __init__(self, laptop, unbroken):
        self.laptop, self.unbroken, self.project = laptop, unbroken, laptop.home / "project"
        for folder in ("perennial", "cl_core", "orchestration", "experiments", "clusters"):
            shutil.copytree(ROOT / folder, self.project / folder)
        for file in ("pyproject.toml", "README.md", "LICENSE", "cluster.yaml"):
            shutil.copy(ROOT / file, self.project)
        shutil.copy(ROOT / "tests/faulty.py", self.project / "my_method.py")

    def list_hosts(self, head, workers, storage):
        """The three edits that the manual asks for."""
        config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
        config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address for worker in workers]}
        config["setup_commands"] = [config["setup_commands"][0].replace("~/perennial/runs", f"'{storage}'")]
        (self.project / "cluster.yaml").write_text(yaml.safe_dump(config))

    def start(self, *words):
        return self.laptop.start(*words, folder="/mnt/project")

    def run(self, *words, status=0):
        return finish(self.start(*words), status)

    def ray_up(self):
        return self.run("ray", "up", "--yes", "cluster.yaml")

    def start_sweep(self, name, *more, recipe=()):
        words = tiny_words(SETTINGS | {"method.name": "my_method:Faulty"})
        return self.start(*SWEEP[:2], *recipe, *SWEEP[2:], *words, "--name", name, *more)

    def assert_like_the_unbroken_sweep(self, name, head):
        table, histories = self.unbroken
        rows = pq.read_table(self.project / "cluster-results" / name / "trials.parquet").to_pylist()
        assert [[row[key] for key in FIGURES] for row in rows] == table
        runs = json.loads(ask_mlflow(head, _READ_MLFLOW, name))
        assert sorted(run[:3] for run in runs) == sorted([trial, "FINISHED", 5] for trial in histories)
        for trial, _, _, found in runs:
            assert found.keys() == histories[trial].keys()
            for key, points in histories[trial].items():
                assert [step for step, _ in found[key]] == [step for step, _ in points]
                assert [value for _, value in found[key]] == pytest.approx([value for _, value in points], abs=1e-7)
