"""The last part of the contract: a method that users wrote is exported with no code of its own."""

import shutil

import pytest
import torch

import orchestration
from cl_core.data.batches import Request
from orchestration.config.resolve import load_config
from tests.cl_core.methods.own_methods import SETTINGS
from tests.digit_folders import NAMES, ON_FOLDERS, write_digits
from tests.shallow import shallow
from tests.tiny import learned


@pytest.mark.parametrize("case", SETTINGS)
def test_the_exported_model_predicts_as_the_trained_one(case, runs, monkeypatch):
    monkeypatch.setattr("orchestration.tracking.tracker.Tracker.sync", lambda *_, **__: None)
    data = {"data.source": write_digits("photos", NAMES[:4]), "data.tasks": 2}
    settings = ON_FOLDERS | shallow() | data | {"classifier": "own"} | SETTINGS[case]
    settings |= {"classifier": "gaussian"} if "gaussian.follow_drift" in settings else {}
    orchestration.run("linear-probe/digits", settings, name="own", no_ray=True)
    model = orchestration.export("own", "model")
    shutil.rmtree(runs)

    learner = learned(load_config("linear-probe/digits", settings))
    row = int(learner.scenario.tasks[0].rows["test"][0])
    (batch,) = learner.model.reader(learner.scenario).read([Request((row,))])
    with torch.no_grad():
        learner.model.calibration.fit()
        scores = learner.model.scores(batch) / learner.model.calibration.state.get("temperature", 1)
    expected = dict(zip(NAMES, scores.softmax(1)[0].tolist(), strict=False))
    found = orchestration.predict(model, f"photos/test/{NAMES[0]}/5.png", top_k=4)
    assert {row["label"]: row["probability"] for row in found} == pytest.approx(expected, rel=1e-5)
