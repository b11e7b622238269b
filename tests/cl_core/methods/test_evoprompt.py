"""EvoPrompt against values worked out by hand. `tests/parity` compares it with its authors' code."""

from functools import partial

import pytest
import torch

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.evoprompt.composition import compose_rows
from cl_core.methods.evoprompt.fusion import Layer, Memory, align, fuse, working_share
from cl_core.methods.evoprompt.method import LAYERS
from cl_core.methods.evoprompt.settings import EvoPromptSettings
from cl_core.training.sequence import Learner
from tests.cl_core.methods.cases import Work, scenario_of
from tests.cl_core.methods.rival_runs import IMAGES, features_of, started
from tests.tiny import KeepEverySnapshot, assert_identical, learner_for, tiny_config

assert_close = partial(torch.testing.assert_close, atol=1e-5, rtol=0, check_dtype=False)
SETTINGS = EvoPromptSettings(name="evoprompt")


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.fixture
def untrained():
    """The method in its first task, the labels that it gives to `IMAGES`, and its hidden units on them."""
    learner, method = started("evoprompt")
    learner.model.add_task(learner.scenario.tasks[0])
    labels = method.scores(features_of(method)).argmax(1)
    query = method.backbone.vit.blocks(method.backbone.embed(IMAGES.images))[:, 0]
    return method, labels, torch.einsum("bhd,nd->bnh", method.keys, query).relu()


def random_memory(generator):
    keys, values = (torch.randn(shape, generator=generator).double() for shape in ((16, 32), (96, 16)))
    return Memory(*(Layer(rows, torch.rand(len(rows), generator=generator).double()) for rows in (keys, values)))


@pytest.mark.parametrize("outputs", [True, False])
def test_alignment_undoes_a_shuffle_of_the_hidden_units_and_keeps_the_function(outputs):
    generator = torch.Generator().manual_seed(0)
    original, order = random_memory(generator), torch.randperm(16, generator=generator)
    keys, values = original
    shuffled = Memory(Layer(*(part[order] for part in keys)), values._replace(weight=values.weight[:, order]))
    queries = torch.randn(32, 10, generator=generator).double()

    aligned, plans = align(shuffled, original, outputs=outputs)

    assert_close(plans["keys"], torch.eye(16)[order])
    torch.testing.assert_close(aligned, original, rtol=1e-4, atol=1e-5)
    before, after = (memory.values.weight @ (memory.keys.weight @ queries).relu() for memory in (shuffled, aligned))
    assert (after - before).norm() < 1e-4 * before.norm()


def test_fusion_gives_the_values_worked_out_by_hand():
    # Rescaled, the attributions are (0, 0.25, 1) and (1, 0, 0.5), so Δ is (−1, 0.25, 0.5).
    working = Layer(doubles([10, 20], [10, 20], [10, 20]), doubles(1, 2, 5))
    old = Layer(doubles([2, 4], [2, 4], [2, 4]), doubles(4, 0, 2))

    fused, share = fuse(working, old, SETTINGS)

    assert_close(share, doubles(0, 0.625, 0.75))
    assert_close(fused.weight, doubles([2, 4], [7, 14], [8, 16]))
    assert_close(fused.attribution, doubles(4, 2, 5))


@pytest.mark.parametrize(
    ("base", "strength", "shares"),
    [(0.2, 1, (0, 0.4, 0.6)), (0.2, 0.5, (0.1, 0.3, 0.4)), (0.2, 0, (0.2, 0.2, 0.2)), (0.8, 3, (0, 0.95, 1))],
)
def test_attribution_moves_the_share_from_its_base_towards_zero_or_one(base, strength, shares):
    assert_close(working_share(doubles(1, 2, 5), doubles(4, 0, 2), base, strength), doubles(*shares))


@pytest.mark.parametrize("level", [0, 3])
def test_equal_attributions_give_the_plain_average_even_after_alignment(level):
    generator = torch.Generator().manual_seed(0)
    working, old = (
        Memory(*(layer._replace(attribution=layer.attribution * 0 + level) for layer in random_memory(generator)))
        for _ in range(2)
    )
    for new_layer, old_layer in zip(align(working, old, outputs=True)[0], old, strict=True):
        assert_close(fuse(new_layer, old_layer, SETTINGS)[0].weight, (new_layer.weight + old_layer.weight) / 2)


def test_attribution_uses_all_images_when_none_is_predicted_correctly(untrained):
    method, predicted, hidden = untrained

    attribution = method.attribution(Work(Batch(IMAGES.images, 1 - predicted)))

    assert_close(attribution["keys"], hidden.mean(1))
    assert_close(attribution["values"], torch.einsum("boh,bnh->bno", method.values, hidden).relu().mean(1))


def test_the_released_rule_finds_no_correct_image_when_a_later_domain_has_the_best_row(untrained):
    method, predicted, hidden = untrained
    method.add_task(Task(1, range(2), {}))
    first, second = method.double().heads.layers
    second.load_state_dict({"weight": first.weight, "bias": first.bias + 1})
    work = Work(Batch(IMAGES.images, torch.cat([predicted[:2], 1 - predicted[2:]])))

    assert_close(method.attribution(work)["keys"], hidden[:, :2].mean(1))
    method.settings = method.settings.model_copy(update={"correct_by": "row"})
    assert_close(method.attribution(work)["keys"], hidden.mean(1))


def states_of_two_tasks(changes):
    """By the task, counted from 0, and the steps taken in it."""
    listener = KeepEverySnapshot()
    learner_for(tiny_config(changes, "evoprompt-s/digits")).run(listener, through_task=2)
    return {(s.progress.task, s.progress.step): s.part("method") for s in listener.snapshots}


@pytest.mark.parametrize(
    ("changes", "share"),
    [
        ({"method.fusion": False}, 1),
        ({"method.alignment": False, "method.attribution_strength": 0, "method.lambda_base": 0.25}, 0.25),
    ],
)
def test_the_plain_rows_of_the_ablation_keep_or_average_the_working_memory(changes, share):
    states = states_of_two_tasks(changes)
    before, trained, after = states[1, 0], states[1, 6], states[2, 0]

    for name in LAYERS:
        assert not torch.allclose(trained[name], before[name], atol=1e-3)
        assert_close(after[name], share * trained[name] + (1 - share) * before[name])
    assert_identical(after["heads.layers.0.weight"], before["heads.layers.0.weight"])
    assert_identical(after["heads.layers.1.weight"], trained["heads.layers.1.weight"])


def test_later_tasks_step_the_memory_at_its_own_rate_and_the_head_at_the_full_one():
    """Adam's first step moves a weight by the learning rate, unless its gradient is next to nothing."""
    states = states_of_two_tasks({"train.lr": 0.01, "method.memory_lr_scale": 0.2})

    for name in LAYERS:
        assert (states[1, 1][name] - states[1, 0][name]).abs().max() == pytest.approx(0.002, rel=0.01)
        assert (states[0, 2][name] - states[0, 1][name]).abs().max() == pytest.approx(0.01, rel=0.01)
    head = "heads.layers.1.weight"
    assert (states[1, 2][head] - states[1, 1][head]).abs().max() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("domains", [False, True])
@pytest.mark.parametrize("cci", [True, False])
def test_a_new_head_starts_from_all_earlier_rows_only_with_cci(cci, domains):
    config = tiny_config({"method.cci": cci, "train.lr": 1e-12, "train.epochs": 1}, "evoprompt-s/digits")
    learner = Learner(config, scenario_of(config, domains))
    learner.run()
    (rows, _), prototypes = learner.model.method.heads.rows(), learner.model.method.kept["prototypes"]
    old = len(rows) * 2 // 3

    composed = compose_rows(prototypes[old:], prototypes[:old], rows[:old].double(), 4, 0.05)

    assert torch.allclose(rows[old:].double(), composed, atol=1e-6) == cci


def test_the_report_gives_each_blocks_share_and_how_little_alignment_moved():
    changes = {"train.lr": 1e-12, "method.lambda_base": 0.5, "method.attribution_strength": 0}
    learner = learner_for(tiny_config(changes, "evoprompt-s/digits"))
    learner.run(through_task=2)

    report = learner.model.method.report()

    assert report.documents["fusion"]["lambda.keys"] == [0.5] * learner.model.backbone.depth
    assert report.metrics["unmoved/values"] == pytest.approx(1, abs=1e-3)


def test_slices_that_do_not_divide_the_features_are_refused():
    with pytest.raises(InputError, match=r"method\.cci_slice is 5, which does not divide the backbone's 64"):
        learner_for(tiny_config({"method.cci_slice": 5}, "evoprompt/digits"))
