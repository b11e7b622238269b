"""What Ray, MLflow and checkpoints add to a run, and what a second worker gains. Each run is a new process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from orchestration.config.resolve import load_config
from orchestration.config.yaml_text import to_yaml
from orchestration.devices import device_here
from orchestration.storage.record import LIVE, RESULTS

_BARE_LOOP = """
import sys, time
from cl_core.data.scenario import load_scenario
from cl_core.training.sequence import Learner
from orchestration.config.resolve import load_config
from orchestration.devices import device_here
config = load_config(sys.argv[1], [])
learner = Learner(config, load_scenario(config.data, config.seed), device_here(config.device))
start = time.perf_counter()
learner.run()
print(time.perf_counter() - start)
"""
_BARE_RAY = """
import sys, mlflow, timm, torch
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
from orchestration.launch.ray_runtime import local_ray
from orchestration.devices import this_machine
from orchestration.launch.ray_workarounds import file_rendezvous_config
def only_import():
    import timm
with local_ray(this_machine("auto")):
    TorchTrainer(only_import, torch_config=file_rendezvous_config()(backend="gloo"),
        scaling_config=ScalingConfig(num_workers=1), run_config=RunConfig(storage_path=sys.argv[1])).fit()
"""


def _wait_for(file: Path, command: Future[Any]) -> None:
    while not (file.exists() or command.done()):
        time.sleep(0.05)


def _processor_seconds() -> Counter[str]:
    """What the command and the processes under it have used so far, by program. Ray titles its actors by class."""
    used: Counter[str] = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, IndexError):
            words = process.cmdline()
            scripts = [word for word in words[1:3] if word.endswith(".py") or word == "orchestration"]
            used[Path([*scripts, words[0]][0]).name.split(".")[0]] += sum(process.cpu_times()[:2])
    return used


def measure(overrides: list[str]) -> None:
    config = load_config(
        "cpg/cifar100-laptop", ["data.tasks=2", "data.classes=20", "train.loader_processes=0", *overrides]
    )
    one_core_each = device_here(config.device).type == "cpu"
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yaml")
        recipe.write_bytes(to_yaml(config.nested()))

        def python(*words: str | Path, cores: int = 1) -> tuple[float, str]:
            limits = {"OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": str(cores)} if one_core_each else {}
            start = time.perf_counter()
            done = subprocess.run([sys.executable, *words], env=os.environ | limits, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            return time.perf_counter() - start, done.stdout

        def through_ray(workers: int) -> tuple[float, float]:
            """Seconds in all, and from the first task's start until the results were written."""
            words = ["run", str(recipe), f"workers={workers}", "--storage", folder, "--name", str(workers)]
            run = Path(folder, str(workers))
            with ThreadPoolExecutor() as pool:
                command = pool.submit(python, "-m", "orchestration", *words, cores=workers)
                _wait_for(run / LIVE, command)  # the first step writes it
                after_first_step, used_before = time.time(), _processor_seconds()
                _wait_for(run / RESULTS, command)
                used, (total, _) = _processor_seconds() - used_before, command.result()
            parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in used.most_common())
            print(f"processor seconds while training with workers={workers}: {parts}", flush=True)
            results = json.loads((run / RESULTS).read_text())
            one_step = results["seconds"][0] / results["steps"][0]
            return total, (run / RESULTS).stat().st_mtime - after_first_step + one_step

        bare = float(python("-c", _BARE_LOOP, recipe)[1])
        total, alone = through_ray(1)
        print(f"training: bare loop {bare:.1f} s, through Ray with MLflow {alone:.1f} s: {alone / bare:.3f}×")
        empty, _ = python("-c", _BARE_RAY, folder)
        print(f"start and end: bare Ray {empty:.1f} s, Perennial {total - alone:.1f} s: {total - alone - empty:+.1f} s")
        if not one_core_each and torch.cuda.device_count() < 2:
            return
        _, paired = through_ray(2)
        print(f"training: 1 worker {alone:.1f} s, 2 workers {paired:.1f} s: {alone / paired:.2f}× as fast")
