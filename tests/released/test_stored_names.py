"""What stored runs rely on: the defaults, tensor names and first-task hashes of ac3fee2, in `stored_names.json`."""

import json
from pathlib import Path

import pytest
from pydantic import create_model

from cl_core.training.sequence import Learner
from cl_core.training.settings import TrainSettings
from orchestration.config import later_settings
from orchestration.config.schema import Config, nest
from orchestration.studies.sharing import first_task_key
from tests.cl_core.methods.cases import NEEDS, scenario_of
from tests.tiny import TINY, KeepEverySnapshot

RELEASED = json.loads(Path(__file__).with_name("stored_names.json").read_text())
CLASSIFIERS = {
    "gaussian": {"classifier": "gaussian", "gaussian.follow_drift": True},
    "ridge": {"classifier": "ridge", "ridge.width": 16},
}


def tensor_shapes(variant):
    """Of the checkpoints within and after the second task."""
    small = TINY | {"data.classes": 4, "data.tasks": 2, "data.train_per_class": 2, "data.test_per_class": 1}
    small |= {"train.epochs": 1, "images.augment": []}
    config = Config(**nest(small | CLASSIFIERS.get(variant, {"method.name": variant}) | NEEDS.get(variant, {})))
    Learner(config, scenario_of(config)).run(listener := KeepEverySnapshot())
    return {name: list(value.shape) for snapshot in listener.snapshots[-2:] for name, value in snapshot.tensors.items()}


def test_every_released_setting_has_its_released_default():
    for method, released in RELEASED["defaults"].items():
        now = {key: value for key, value, _ in Config(method={"name": method}).leaves()}
        assert {key: now.get(key, "is gone") for key in released} == released


@pytest.mark.parametrize("variant", RELEASED["tensors"])
def test_checkpoints_have_their_released_tensors(variant):
    released, now = RELEASED["tensors"][variant], tensor_shapes(variant)
    assert {name: now.get(name) for name in released} == released


def test_shared_first_tasks_have_their_released_folders():
    for key, stored in RELEASED["shared_first_tasks"].items():
        assert first_task_key(Config(**stored), "d", "b") == key, stored["method"]


@pytest.mark.parametrize(
    ("group", "name", "changed"),
    [
        ("TrainSettings", "clip_norm", {"train": {"clip_norm": 1}}),
        ("CPGSettings", "noise", {"method": {"noise": True}}),
        ("Experiment", "images", {"images": {"resize": "short-side"}}),
    ],
)
def test_a_later_setting_enters_the_hash_only_when_it_is_changed(group, name, changed, monkeypatch):
    monkeypatch.setitem(later_settings._FIRST_RELEASE, group, later_settings._FIRST_RELEASE[group].replace(name, ""))
    ((section, values),) = changed.items()
    key = f"{section}.{next(iter(values))}"
    assert key in later_settings.later_settings_at_default(Config())
    assert first_task_key(Config(**changed), "d", "b") != first_task_key(Config(), "d", "b")


def test_a_users_own_settings_always_enter_the_hash():
    mine = create_model("TrainSettings", __base__=TrainSettings, __module__="mine", strength=(float, 1.0))
    assert "strength" not in later_settings.later_settings_at_default(mine())
