"""Everything to try on a first GPU, with no Ray, MLflow or network. It writes one results file.

It compares a step with the CPU's, measures speed, memory and the wait for data, trains cpg and graft on the laptop
benchmark, and runs the GPU tests. A part that fails is recorded, and the others still run.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
LAPTOP_RECIPES = ("cpg/cifar100-laptop", "graft/cifar100-laptop")
GRADIENT_LIMITS = {"float32": 0.01, "tf32": 0.05, "bf16": 0.25}
"""Of the gradient's norm. They are wide, to tell a fault from rounding: an image may change experts on a near tie."""
_PRECISIONS = {
    "float32": ["train.precision=float32", "train.tf32=false"],
    "tf32": ["train.precision=float32", "train.tf32=true"],
    "bf16": ["train.precision=bf16"],
}
_TIMED = [("cpg", "bf16"), ("graft", "bf16"), ("evoprompt", "float32"), ("evoprompt", "tf32")]
_TINY = ["backbone.name=test_vit", "backbone.weights=random", "backbone.image_size=32"]
_FEW_DIGITS = [
    "data.source=digits",
    "data.classes=4",
    "data.tasks=2",
    "data.train_per_class=5",
    "data.test_per_class=5",
]
_TEST_SECONDS = 300


@dataclass(frozen=True)
class Trial:
    device: str
    small: bool
    overrides: list[str]
    """For the laptop benchmark."""

    def config(self, recipe: str, *words: str) -> Any:
        from orchestration.config.resolve import load_config

        return load_config(recipe, [f"device={self.device}", *words, *(_TINY if self.small else ())])

    def learner(self, config: Any) -> Any:
        import torch

        from cl_core.data.scenario import load_scenario
        from cl_core.training.sequence import Learner
        from orchestration.devices import layout_here

        scenario, cores = load_scenario(config.data, config.seed), layout_here(self.device).spare_cores
        return Learner(config, scenario, torch.device(self.device), spare_cores=cores)


def machine(trial: Trial) -> dict[str, Any]:
    import joblib
    import torch

    from orchestration.storage.provenance import versions

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if trial.device == "cuda" else 0))
    gpus = [{"name": c.name, "GiB": round(c.total_memory / 2**30), "capability": f"{c.major}.{c.minor}"} for c in cards]
    return {"system": platform.platform(), "cores": joblib.cpu_count(), "gpus": gpus, "versions": versions()}


def step_against_the_cpu(trial: Trial) -> dict[str, Any]:
    """CPG's gradient on ViT-B/16, against the CPU's in float32, from the same weights and pixels."""
    import torch
    from measures.later_task import cpg_and_batch

    from cl_core.data.batches import Batch
    from cl_core.training.sequence import ALONE, CPU
    from cl_core.training.sharding import Shard
    from cl_core.training.step import TrainingStep

    def build(precision: str, device: torch.device) -> Any:
        return cpg_and_batch(
            trial.config("cpg/cifar100-10", "backbone.weights=random", *_PRECISIONS[precision]), device, 4
        )

    def gradient(method: Any, batch: Batch) -> torch.Tensor:
        parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        TrainingStep(method, ALONE, len(batch)).compute(Shard(batch, len(batch)), parameters)
        return torch.cat([parameter.grad.flatten() for parameter in parameters]).cpu()

    (reference, batch), device = build("float32", CPU), torch.device(trial.device)
    expected, found = gradient(reference, batch), {}
    for precision in _PRECISIONS:
        method, _ = build(precision, device)
        method.load_state_dict(reference.state_dict())
        ours = gradient(method, Batch(batch.images.to(device), batch.labels.to(device), batch.seeds))
        found[precision] = float((ours - expected).norm() / expected.norm())
    passed = all(found[precision] < limit for precision, limit in GRADIENT_LIMITS.items())
    return {"passed": passed, "gradient_difference": found, "limits": GRADIENT_LIMITS}


def speed(trial: Trial) -> dict[str, Any]:
    """A task as in `imagenet-r-100`, on generated photos and a ViT-B/16 with random weights."""
    from measures.generated import PHOTO, write_images

    found = {}
    with tempfile.TemporaryDirectory() as folder:
        source = write_images(Path(folder), 2, PHOTO, *((4, 1) if trial.small else ()))
        task = [f"data.source={source}", "data.split=auto", "data.tasks=1", "backbone.weights=random"]
        for method, precision in _TIMED:
            words = [*task, f"train.epochs={4 if trial.small else 15}", *_PRECISIONS[precision]]
            found[f"{method} in {precision}"] = _timed_task(trial, trial.config(f"{method}/imagenet-r-100", *words))
    return found


def _timed_task(trial: Trial, config: Any) -> dict[str, Any]:
    import torch
    from measures.waiting import waiting_for_images

    from cl_core.training.sequence import Listener, Next

    learner, on_cuda, marks = trial.learner(config), trial.device == "cuda", []
    task = learner.scenario.tasks[0]
    warm_up = 2 * learner.experiment.train.steps_per_epoch(len(task.rows["train"]))

    class Marks(Listener):
        def advanced(self, progress: Any) -> Next:
            if progress.step in (warm_up, progress.steps[-1]):
                if trial.device != "cpu":
                    torch.accelerator.synchronize()
                marks.append((time.perf_counter(), waiting.seconds))
            return Next.CONTINUE

    if on_cuda:
        torch.cuda.reset_peak_memory_stats()
    with waiting_for_images() as waiting:
        learner.run(Marks())
    seconds, waited = (end - start for start, end in zip(*marks, strict=True))
    epochs = 2 * (learner.progress.steps[0] - warm_up) / warm_up
    return {
        "batch_size": min(config.train.batch_size, len(task.rows["train"])),
        "images_per_second": epochs * len(task.rows["train"]) / seconds,
        "share_waiting_for_data": waited / seconds,
        "peak_GiB": torch.cuda.max_memory_allocated() / 2**30 if on_cuda else None,
    }


def laptop_benchmark(trial: Trial) -> dict[str, Any]:
    found = {}
    for recipe in LAPTOP_RECIPES:
        learner = trial.learner(trial.config(recipe, *(_FEW_DIGITS if trial.small else ()), *trial.overrides))
        learner.run()
        found[recipe] = learner.progress.scores()["test"].figures() | {"seconds": sum(learner.progress.seconds)}
    return found


def gpu_tests(trial: Trial) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "tests.xml")
        command = [sys.executable, "-m", "pytest", "tests/gpu", "-m", "gpu", "-q", f"--junitxml={report}"]
        command += ["-p", "no:cacheprovider", *(["-k", "test_a_step_never_waits and graft"] if trial.small else [])]
        environment = os.environ | {"GPU_TESTS_DEVICE": trial.device}
        status = subprocess.run(command, cwd=ROOT, env=environment, timeout=_TEST_SECONDS).returncode
        cases = list(ElementTree.parse(report).iter("testcase"))
    failures = {case.get("name"): found.text for case in cases for found in case if found.tag in ("failure", "error")}
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {"passed": status == 0, "ran": len(cases) - skipped, "skipped": skipped, "failures": failures}


PARTS: list[Callable[[Trial], dict[str, Any]]] = [machine, step_against_the_cpu, speed, laptop_benchmark, gpu_tests]


def fetch(trial: Trial) -> None:
    from cl_core.data.scenario import load_scenario
    from cl_core.models.loading import backbone_fingerprint

    config = trial.config(LAPTOP_RECIPES[0], *trial.overrides)
    load_scenario(config.data, config.seed)
    backbone_fingerprint(config.backbone)


def run_parts(trial: Trial, out: Path) -> bool:
    """The file is written again after each part, so that a crash loses no earlier one."""
    results: dict[str, Any] = {"device": trial.device, "small": trial.small, "overrides": trial.overrides}
    for part in PARTS:
        start = time.monotonic()
        try:
            found = {"passed": True} | part(trial)
        except Exception as error:
            found = {"passed": False, "error": str(error), "traceback": traceback.format_exc()}
        results[part.__name__] = found | {"seconds": (seconds := time.monotonic() - start)}
        out.write_text(json.dumps(results, indent=1))
        verdict = "done" if found["passed"] else f"FAILED {found.get('error', '')}"
        print(f"{part.__name__} ({seconds:.0f} s): {verdict}", flush=True)
    print(f"The results are in {out}")
    return all(results[part.__name__]["passed"] for part in PARTS)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the laptop benchmark")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a tiny ViT and a few digits, which a CPU can do")
    parser.add_argument("--fetch", action="store_true", help="only download the laptop benchmark's data and backbone")
    parser.add_argument("--out", type=Path, default=Path("first-gpu.json"))
    arguments = parser.parse_intermixed_args(words)
    if not arguments.fetch:  # before Hugging Face's library is imported, which reads it once
        os.environ.update(HF_HUB_OFFLINE="1", PERENNIAL_OFFLINE="1")
    from cl_core.errors import InputError
    from orchestration.devices import layout_here

    trial = Trial(arguments.device, arguments.small, arguments.overrides)
    try:
        trial.config(LAPTOP_RECIPES[0], *trial.overrides)
        if arguments.fetch:
            fetch(trial)
            return 0
        layout_here(trial.device)
        if arguments.out.is_dir() or not os.access(arguments.out.parent, os.W_OK):
            raise InputError(f"{arguments.out} cannot be written. Name a file in a folder that exists.")
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    return 0 if run_parts(trial, arguments.out) else 1


if __name__ == "__main__":
    sys.exit(main())
