"""What a worker publishes for the progress bar."""

import sys

import pytest

import perennial
from orchestration.launch.recorder import Recorder
from tests.tiny import TINY


@pytest.fixture
def published(monkeypatch):
    """Every update of a run, however quick it is."""
    updates = []
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.setattr(Recorder, "_beat_is_due", lambda _: True)
    monkeypatch.setattr(Recorder, "_write_live", lambda _, live: updates.append(dict(live)))

    def run(recipe, changes):
        perennial.run(recipe, TINY | {"train.micro_batch_size": 7} | changes, name="a", no_ray=True)
        return updates

    return run


def test_a_task_with_no_step_advances_with_its_pass(published):
    assert {update["tasks_done"] for update in published("nearest-mean/digits", {})} == {0, 0.5, 1, 1.5, 2, 2.5, 3}


def test_a_task_that_trains_advances_with_its_steps_alone(published):
    done = [update["tasks_done"] for update in published("cpg/digits", {"train.epochs": 1})]
    assert done == sorted(done)
    assert set(done) == {quarters / 4 for quarters in range(1, 13)}


def test_a_lone_task_shows_its_pass(published):
    updates = published("nearest-mean/digits", {"data.tasks": 1})
    assert [update["pass"] for update in updates if "pass" in update][:2] == [
        ["Computing features", 0, 42],
        ["Computing features", 7, 42],
    ]
