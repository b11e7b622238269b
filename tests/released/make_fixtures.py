"""Made `stored/` and `expected.json`. Only the released commit may make them again, from an empty folder:

PYTHONPATH=CHECKOUT_OF_ac3fee2 python PATH/TO/make_fixtures.py
"""

import json
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import orchestration
from tests.digit_folders import NAMES, write_digits
from tests.tiny import TINY

HERE = Path(__file__).parent
SETTINGS = TINY | {
    "method.blocks": 1,
    "method.experts": 4,
    "method.top_k": 2,
    "method.length": 2,
    "gaussian.follow_drift": True,
    "train.precision": "float64",
    "keep_covariances": 0,
}


def run(name, changes=None):
    return orchestration.run("cpg/digits", SETTINGS | (changes or {}), name=name, no_ray=True)


def sweep(etas):
    changes = {"data.classes": 4, "data.tasks": 2, "data.validation": 0.3}
    return orchestration.sweep("cpg/digits", SETTINGS | changes, grid={"method.eta": etas}, name="sweep", no_ray=True)


def predictions(model):
    """Each class's probability, for a few images."""
    rows = orchestration.predict(model, write_digits("photos", NAMES[:2]) + "/test", top_k=8)
    return {f"{Path(row['path']).as_posix()} {row['label']}": row["probability"] for row in rows}


def learn(model):
    orchestration.learn(model, write_digits("new", NAMES[6:]), out="grown")
    return "grown"


def report_tables(names):
    folder = orchestration.report(names, out="report").parent
    return {name: (folder / f"{name}.md").read_text(encoding="utf-8") for name in ("results", "tasks")}


def main():
    from orchestration.launch.recorder import Recorder

    def advanced(self, progress, original=Recorder.advanced):
        if (progress.task, progress.step) == (1, 4):
            signal.raise_signal(signal.SIGINT)
        return original(self, progress)

    sys.modules["mlflow"] = None
    run("finished")
    with patch.object(Recorder, "advanced", advanced), suppress(orchestration.Interrupted):
        run("interrupted")
    sweep([1])
    orchestration.export("finished", "model")
    shutil.rmtree(HERE / "stored", ignore_errors=True)
    for folder in ("runs", "model"):
        shutil.copytree(folder, HERE / "stored" / folder, ignore=shutil.ignore_patterns(".*"))
    expected = {
        "status": orchestration.status(),
        "report": report_tables(["finished", "sweep"]),
        "extended_sweep": sweep([0.5]).trials,
        "predictions": predictions("model"),
        "predictions_after_learning": predictions(learn("model")),
    }
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
