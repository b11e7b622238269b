"""Input past a limit is refused by name, and so are sizes and penalties that fail only in use."""

import re
from typing import Annotated

import pytest
import torch
from pydantic import Field, PositiveInt, ValidationError

import orchestration
from cl_core.classifiers.ridge import RidgeClassifier
from cl_core.classifiers.settings import RidgeSettings
from cl_core.errors import InputError
from cl_core.methods import METHODS
from cl_core.settings import Bounds, Settings
from cl_core.training.memory import memory_explained
from cl_core.training.step import TrainingStep
from orchestration.config.layers import recipe_layers
from orchestration.config.resolve import known_fields, load_config
from orchestration.config.schema import Config
from orchestration.errors import TrainingFailed
from orchestration.storage.study_types import Search
from orchestration.studies.sweep.space import propose, read_search
from tests.tiny import TINY


@pytest.mark.parametrize("method", METHODS)
def test_every_built_in_number_states_both_its_limits(method):
    fields = known_fields(Config, method)
    numeric = [key for key, field in fields.items() if re.search(r"\b(int|float)\b", str(field.annotation))]
    assert {"seed", "workers", "data.task_sizes", "method.temperature"} <= set(numeric)
    assert [key for key in numeric if Bounds.of(fields[key]).count(None) != 2] == []


@pytest.mark.parametrize(
    ("recipe", "setting", "limit"),
    [
        ("cpg", "method.experts=50000", "4096"),
        ("coda-prompt", "method.length=2000000", "4096"),
        ("l2p", "method.pool=70000000", "10000"),
        ("evoprompt", "method.cci_temperature=1e-50", "0.000001"),
        ("cpg", "train.lr=4e38", "1000000"),
        ("cpg", "train.epochs=999999999", "1000000"),
        ("cpg", "ridge.penalty=1e-25", "0.000000000001"),
        ("cpg", "workers=100000", "4096"),
    ],
)
def test_a_number_past_its_limit_is_refused_with_the_key_and_the_limit(recipe, setting, limit):
    with pytest.raises(InputError, match=rf"^{setting.partition('=')[0]} is .* than or equal to {limit}\b"):
        load_config(f"{recipe}/digits", [setting])


def test_large_values_that_stand_for_never_or_all_stay_legal():
    large = {"train.checkpoint_seconds": 1e12, "train.batch_size": 10**9, "retries": 10**6, "seed": 2**100}
    assert large.items() <= load_config("cpg/digits", large).in_effect().items()


class Own(Settings):
    size: PositiveInt | None = None
    margins: list[float] = Field(default=[])
    stated: Annotated[int, Field(le=10**30)] = 0
    never: float = 1e99


def test_a_number_without_a_stated_limit_gets_the_general_one():
    assert Own(size=10**10, margins=[-1e18], stated=10**30).never == 1e99
    for values in ({"size": 10**10 + 1}, {"margins": [0.5, -1e39]}, {"stated": -(10**11)}):
        with pytest.raises(ValidationError, match=rf"{next(iter(values))}\n.* than or equal to -?10000000000"):
            Own(**values)


@pytest.mark.parametrize(("key", "limit"), [("points", 10**6), ("per_round", 1000)])
def test_a_search_past_its_limit_is_refused_but_a_stored_one_opens(key, limit):
    search = {"space": {"method.top_k": [1, 2]}, key: limit + 1}
    with pytest.raises(InputError, match=rf"{key}: .* equal to {limit}\."):
        read_search(search, recipe_layers("cpg/digits"))
    assert getattr(Search.model_validate(search), key) == limit + 1


def test_the_largest_round_ends_when_a_small_space_is_used_up():
    points = propose(Search(space={"method.top_k": [1, 2, 3]}, points=10**6, per_round=1000), [])
    assert sorted(point["method.top_k"] for point in points) == [1, 2, 3]


def test_running_out_of_memory_in_training_names_the_sizes(runs, monkeypatch):
    monkeypatch.setattr(TrainingStep, "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TrainingFailed, match=r"not enough memory for .*method.experts=7, .*train.batch_size="):
        orchestration.run("cpg/digits", TINY | {"method.experts": 7}, no_ray=True)


def test_only_failed_allocations_are_put_down_to_memory():
    for allocate in (lambda: torch.empty(2**40, 2**40), lambda: bytearray(2**60)):
        with pytest.raises(InputError, match="not enough memory"), memory_explained(Config()):
            allocate()
    with pytest.raises(RuntimeError, match="size of tensor"), memory_explained(Config()):
        torch.ones(2) + torch.ones(3)


def test_a_singular_fit_names_its_penalty():
    ridge = RidgeClassifier(RidgeSettings(width=64, penalty=1e-12), 4, seed=0)
    sums = ridge.sums(torch.ones(10_000, 4), torch.arange(10_000) % 2, 2)
    with pytest.raises(InputError, match=r"ridge.penalty=1e-12.*Raise ridge.penalty"):
        ridge.fitted(sums)
