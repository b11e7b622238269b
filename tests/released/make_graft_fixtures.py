"""Made `stored-5714abd/` and its `expected.json`. Only that commit may make them again, from an empty folder:

PYTHONPATH=CHECKOUT_OF_5714abd python PATH/TO/make_graft_fixtures.py
"""

import json
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from timm.models import register_model, vision_transformer

import orchestration
from tests.digit_folders import NAMES, write_digits
from tests.tiny import TINY

STORED = Path(__file__).parent / "stored-5714abd"
SETTINGS = TINY | {"backbone.name": "narrow_test_vit", "train.precision": "float64", "keep_covariances": 0}
GRAFT = {"method.rank": 2, "method.first_steps": 0, "train.lr": 0.01}
RUNS = {
    "taught": GRAFT,
    "checked": GRAFT | {"method.teacher_size": 0, "method.min_gain": -100, "gaussian.follow_drift": True},
}
MODELS = ("taught", "checked", "comparison/nearest-mean,seed=2024")


@register_model
def narrow_test_vit(pretrained=False, **arguments):
    return vision_transformer.test_vit(pretrained, depth=2, embed_dim=8, mlp_ratio=2, **arguments)


def predictions(model):
    """Each class's probability, and each image's novelty."""
    rows = orchestration.predict(model, write_digits("photos", NAMES[:2]) + "/test", top_k=8, reject=0.05)
    found = {f"{Path(row['path']).as_posix()} novelty": row["novelty"] for row in rows}
    rows = orchestration.predict(model, "photos/test", top_k=8)
    return found | {f"{Path(row['path']).as_posix()} {row['label']}": row["probability"] for row in rows}


def learn(model):
    orchestration.learn(model, write_digits("new", NAMES[6:]), out=f"{model}-grown")
    return f"{model}-grown"


def main():
    from orchestration.launch.recorder import Recorder

    def advanced(self, progress, original=Recorder.advanced):
        if (progress.task, progress.step) == (1, 4):
            signal.raise_signal(signal.SIGINT)
        return original(self, progress)

    sys.modules["mlflow"] = None
    patch("orchestration.model.mlflow_files._perennial", lambda: ["perennial==0.2.0"]).start()  # else a local path
    for name, changes in RUNS.items():
        orchestration.run("graft/digits", SETTINGS | changes, name=name, no_ray=True)
        with patch.object(Recorder, "advanced", advanced), suppress(orchestration.Interrupted):
            orchestration.run("graft/digits", SETTINGS | changes, name=f"{name}-interrupted", no_ray=True)
    short = SETTINGS | {"data.classes": 4, "data.tasks": 2}
    grid = {"method.protection": [5, 20]}
    orchestration.sweep("graft/digits", short | GRAFT | {"data.validation": 0.3}, grid=grid, name="sweep", no_ray=True)
    ridge = short | {"classifier": "ridge", "ridge.width": 16}
    orchestration.compare(["nearest-mean/digits", "linear-probe"], ridge, name="comparison", no_ray=True)
    for number, name in enumerate(MODELS):
        orchestration.export(name, f"models/{number}")
    shutil.rmtree(STORED, ignore_errors=True)
    for folder in ("runs", "models"):
        shutil.copytree(folder, STORED / folder, ignore=shutil.ignore_patterns(".*", "*.png", "report"))
    expected = {
        "status": orchestration.status(),
        "predictions": {name: predictions(f"models/{number}") for number, name in enumerate(MODELS)},
        "predictions_after_learning": {name: predictions(learn(f"models/{n}")) for n, name in enumerate(MODELS)},
    }
    (STORED / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
