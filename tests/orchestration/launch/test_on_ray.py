"""Real Ray, each time in a command of its own."""

import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest
import torch

from tests.commands import FAULTY, Tracked, arm, finish, last_checkpoint, start, tiny_words, wait_until
from tests.shared_data import ROOT
from tests.tiny import learned, tiny_config

pytestmark = pytest.mark.slow
SWEEP_ETA = [sys.executable, str(ROOT / "experiments/sweep_eta.py")]
FLOAT64 = {"train.precision": "float64", "train.batch_size": 13}  # a task's last batch is one image


def cores(count):
    return {"LOKY_MAX_CPU_COUNT": str(count), "CUDA_VISIBLE_DEVICES": ""}


def assert_same_as_one_process(run, changes, workers):
    alone, results = learned(tiny_config(changes)), json.loads(Path(run, "results.json").read_text())
    torch.testing.assert_close(last_checkpoint(run), alone.snapshot().tensors, rtol=1e-7, atol=1e-8)
    assert results["accuracy_matrix"] == alone.progress.scores()["test"].accuracy_matrix
    assert results["workers"] == workers


@pytest.mark.soak  # the cluster test kills a worker too
def test_three_workers_on_two_cores_survive_a_killed_worker_and_match_one_process(runs):
    killed = arm("kill-2-2")
    words = ["run", "cpg/digits", *tiny_words(FAULTY | FLOAT64), "workers=3", "--name", "a"]
    output = finish(start(*words, env=cores(2)))
    assert not killed.exists()
    assert "resuming at task 2, step 0" in output
    assert_same_as_one_process(runs / "a", FAULTY | FLOAT64, workers=3)


def test_the_sweep_script_on_one_core_stays_calm_and_local_and_reports_a_failed_trial(tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-o", "connects"]
    arm("nan-2-1")
    arm("kill-3-1")
    words = [*tiny_words(FAULTY), "--eta", "1,0.5", "--storage", "relative"]
    process = start(*words, program=[*trace, *SWEEP_ETA] if shutil.which("strace") else SWEEP_ETA, env=cores(1))
    listeners = set()

    def second_trial_is_training():
        for child in psutil.Process(process.pid).children(recursive=True):
            try:
                found = [c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"]
                listeners.update((child.name(), ip.removeprefix("::ffff:")) for ip in found)
            except psutil.Error:
                continue
        return not (tmp_path / "faults/kill-3-1").exists()

    wait_until(second_trial_is_training, process)
    output = finish(process, 1)

    assert "1 of 2 trials failed:\n  eta=1,seed=2024: the loss is nan at task 2, step 1" in output
    assert "pid=" not in output
    assert "pid=" in (tmp_path / "relative/.logs/cpg-digits-eta.log").read_text()
    statuses = {name: run.info.status for name, run in Tracked("relative").runs.items()}
    assert statuses == {"cpg-digits-eta": "FAILED", "eta=1,seed=2024": "FAILED", "eta=0.5,seed=2024": "FINISHED"}
    assert sorted(path.name for path in tmp_path.iterdir() if path.name != "connects") == ["faults", "relative"]
    assert ("raylet", "127.0.0.1") in listeners
    assert {ip for _, ip in listeners} == {"127.0.0.1"}, listeners
    if shutil.which("strace"):
        connects = [line for line in (tmp_path / "connects").read_text().splitlines() if "AF_INET" in line]
        assert connects
        assert [line for line in connects if "127.0.0.1" not in line and '"::1"' not in line] == []


@pytest.mark.soak  # the cluster test shards a sweep's first task too
def test_auto_divides_the_devices_among_the_trials_and_each_matches_one_process(runs):
    on_four = (
        "import runpy, sys; from orchestration.launch.ray_runtime import local_ray;"
        "from orchestration.devices import Node; sys.argv.pop(0)\n"
        "with local_ray(Node(4, 0, 0)): runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    words = [*tiny_words(FLOAT64), "--eta", "1,0.97"]
    output = finish(start(*words, program=[sys.executable, "-c", on_four, SWEEP_ETA[1]]))
    assert "shared first task: 4 workers with 1 core each" in output
    assert "trials: 2, 2 at a time, each on 2 workers with 1 core each" in output
    for eta in (1, 0.97):
        changes = FLOAT64 | {"method.eta": eta, "data.validation": 0.1}
        assert_same_as_one_process(runs / f"cpg-digits-eta/trials/eta={eta},seed=2024", changes, workers=2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpus_match_the_cpu_in_float64_and_train_in_bf16(runs):
    workers = torch.cuda.device_count()
    finish(start("run", "cpg/digits", *tiny_words(FLOAT64), "device=cuda", f"workers={workers}", "--name", "a"))
    assert_same_as_one_process(runs / "a", FLOAT64, workers)
    finish(start("run", "cpg/digits", *tiny_words({"train.precision": "bf16"}), "device=cuda", "--name", "b"))
    assert json.loads((runs / "b/results.json").read_text())["device"] == "cuda"
