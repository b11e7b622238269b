"""The same images in 10 tasks and in 100, with frozen features, and the report on the 100 tasks.

Times are a whole command's processor seconds, after its imports and without MLflow. `against=FOLDER` also times the
report of another checkout. Each checkout runs in a process of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

_SETTINGS = ["backbone.name=test_vit", "backbone.weights=random", "backbone.image_size=32", "device=cpu"]
_FEW_IMAGES = ["data.train_per_class=8", "data.test_per_class=2"]


def measure(overrides: list[str]) -> None:
    from measures.generated import write_images

    others = [word.removeprefix("against=") for word in overrides if word.startswith("against=")]
    with tempfile.TemporaryDirectory() as folder:
        source = write_images(Path(folder, "images"), 200, (32, 32))
        words = [*_SETTINGS, f"data.source={source}", *(word for word in overrides if not word.startswith("against="))]

        def timed(checkout: str | Path, part: str) -> dict[str, float]:
            environment = {"PYTHONPATH": str(Path(checkout).resolve()), "OMP_NUM_THREADS": "1"}
            with tempfile.TemporaryDirectory() as scratch:
                command = [sys.executable, "-P", __file__, part, *words]
                environment |= {"PERENNIAL_CACHE": str(Path(scratch, "cache"))}
                return json.loads(subprocess.check_output(command, cwd=scratch, env=os.environ | environment))

        ours = timed(Path(__file__).parents[2], "all")
        for name in ("30,000 images", "2,000 images"):
            ten, hundred = ours[f"{name} 10"], ours[f"{name} 100"]
            print(f"{name}: {ten:.1f} s in 10 tasks, {hundred:.1f} s in 100 ({hundred / ten:.2f}×)")
        print(f"the report on 100 tasks: {ours['report']:.1f} s", flush=True)
        for checkout in others:
            theirs = timed(checkout, "report")["report"]
            print(f"  against {theirs:.1f} s of {checkout} ({ours['report'] / theirs:.2f}×)")


def _seconds(part: str, words: list[str]) -> dict[str, float]:
    sys.modules["mlflow"] = None  # type: ignore[assignment]
    import orchestration

    def run(name: str, tasks: int, *more: str) -> float:
        settings = [*words, f"data.tasks={tasks}", *more]
        return _time(lambda: orchestration.run("nearest-mean/custom", settings, name=name, no_ray=True))

    words = [*words, "frozen_baseline=false"] if part == "all" else words
    run("warm-up", 2, *_FEW_IMAGES, "data.classes=4")
    seconds = {"2,000 images 100": run("few-100", 100, *_FEW_IMAGES)}
    seconds["report"] = _time(lambda: orchestration.report("few-100"))
    if part == "all":
        seconds["2,000 images 10"] = run("few-10", 10, *_FEW_IMAGES)
        seconds |= {f"30,000 images {tasks}": run(f"all-{tasks}", tasks) for tasks in (10, 100)}
    return seconds


def _time(work: Callable[[], object]) -> float:
    start = time.process_time()
    with Path(os.devnull).open("w") as silence, redirect_stdout(silence):
        work()
    return time.process_time() - start


if __name__ == "__main__":
    print(json.dumps(_seconds(sys.argv[1], sys.argv[2:])))
