"""What the first release offered is still there. Anything may be added."""

import json
import pkgutil

import pytest
from pydantic import create_model

from cl_core.training.settings import TrainSettings
from orchestration.config import later_settings
from orchestration.config.catalogue import recipe_names
from orchestration.config.schema import Config
from orchestration.search.sharing import first_task_key
from tests.released import surface

RELEASED = json.loads(surface.LISTING.read_text())


def accepts_released_calls(now, released):
    """Each parameter has its name, its default and, if it had one, its position. New ones are optional."""
    by_name = {name: (position, kind, default) for position, (name, kind, *default) in enumerate(now)}
    for position, (name, kind, *default) in enumerate(released):
        if name not in by_name or (default and by_name[name][2] != default):
            return False
        if kind not in ("KEYWORD_ONLY", "VAR_KEYWORD") and by_name[name][:2] != (position, kind):
            return False
    added = by_name.keys() - {name for name, *_ in released}
    return all(by_name[name][2] or by_name[name][1].startswith("VAR_") for name in added)


def problem_with(name, released):
    module, _, path = name.partition(":")
    top, _, member = path.partition(".")
    try:
        thing = pkgutil.resolve_name(f"{module}:{top}")
    except (ImportError, AttributeError):
        return "is gone"
    if member and member not in surface.members(thing) and not hasattr(thing, member):
        return "is gone"
    if released is not None:
        now = surface.parameters(getattr(thing, member, None) if member else thing)
        if now is None or not accepts_released_calls(now, released):
            return f"took {released}, and now takes {now}"
    return None


def test_every_released_name_takes_its_released_arguments():
    found = {name: problem_with(name, released) for name, released in RELEASED["interface"].items()}
    assert {name: problem for name, problem in found.items() if problem} == {}


@pytest.mark.parametrize(
    ("now", "accepted"),
    [
        (lambda a, b=1, c=2, *, d=3: None, True),
        (lambda a=0, b=1, *more, **named: None, True),
        (lambda a: None, False),
        (lambda a, b=2: None, False),
        (lambda a, c=2, b=1: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
    ],
)
def test_only_optional_additions_count_as_compatible(now, accepted, monkeypatch):
    monkeypatch.setattr(surface, "is_ours", lambda _: True)
    assert accepts_released_calls(surface.parameters(now), surface.parameters(lambda a, b=1: None)) == accepted


def test_every_released_command_takes_its_released_flags():
    now = {name: found for program in surface.PROGRAMS for name, found in surface.command_line(program).items()}
    assert {name: now.get(name) for name in RELEASED["arguments"]} == RELEASED["arguments"]


def test_every_released_setting_has_its_released_default():
    for method, released in RELEASED["defaults"].items():
        now = surface.defaults(method)
        assert {key: now.get(key, "is gone") for key in released} == released


def test_every_released_recipe_is_shipped():
    assert set(RELEASED["recipes"]["names"]) <= set(recipe_names())


@pytest.mark.parametrize("variant", RELEASED["tensors"])
def test_checkpoints_have_their_released_tensors(variant):
    released, now = RELEASED["tensors"][variant], surface.tensor_shapes(variant)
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
