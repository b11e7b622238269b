import math

import pytest
import torch

from cl_core.errors import InputError
from cl_core.methods.contract import Stage
from cl_core.training.schedule import Schedule
from cl_core.training.sequence import ALONE
from cl_core.training.settings import TrainSettings
from cl_core.training.sharding import ShardedImages
from cl_core.training.step import TaskOptimizer
from tests.tiny import learner_for, tiny_config


def rates(stages=None, **settings):
    schedule = Schedule(TrainSettings(lr=2, batch_size=5, **settings), stages or [Stage()], images=18)
    return [schedule.learning_rate(step) for step in range(schedule.steps)]


def pytorchs_cosine(steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2)
    scheduler, found = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), []
    for _ in range(steps):
        found += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return found


def test_cosine_annealing_is_pytorchs_by_epoch_or_by_step():
    by_epoch = [rate for rate in pytorchs_cosine(5) for _ in range(4)]
    assert rates(epochs=5, lr_schedule="cosine-annealing") == pytest.approx(by_epoch)
    assert rates(epochs=5, lr_schedule="cosine-annealing", lr_interval="step") == pytest.approx(pytorchs_cosine(20))


def test_the_warm_up_is_linear_and_the_cosine_starts_after_it():
    found = rates(epochs=3, warmup_epochs=1, lr_schedule="cosine-annealing", lr_interval="step")
    assert found == pytest.approx([0.5, 1, 1.5, 2, *(1 + math.cos(math.pi * step / 8) for step in range(8))])
    assert rates(epochs=1, warmup_epochs=0.5) == [1, 2, 2, 2]


def test_each_stage_has_the_whole_schedule_over_its_own_epochs():
    stages = [Stage(epochs=2), Stage(epochs=0), Stage()]
    assert rates(stages, epochs=4, lr_drops=[0.5]) == pytest.approx([2] * 4 + [0.2] * 4 + [2] * 8 + [0.2] * 8)


@pytest.mark.parametrize(("epochs", "share", "first"), [(5, 0.6, 3), (4, 0.6, 2), (1, 0.6, 0), (100, 0.29, 29)])
def test_stages_divide_the_epochs_without_losing_one(epochs, share, first):
    found = [len(rates([Stage(part=part)], epochs=epochs)) / 4 for part in ((0, share), (share, 1))]
    assert found == [first, epochs - first]


def test_stages_that_share_the_schedule_have_the_learning_rates_of_one():
    settings = {"epochs": 5, "warmup_epochs": 0.5, "lr_schedule": "cosine-lagged"}
    parts = [Stage(part=part, shares_schedule=True) for part in ((0, 0.6), (0.6, 1))]
    assert rates([Stage(epochs=1), *parts], **settings)[4:] == rates(**settings)


def test_a_small_task_gets_more_epochs_up_to_a_limit():
    assert [len(rates([Stage(min_steps=steps)], epochs=2)) for steps in (3, 9, 1000)] == [8, 12, 32]


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
def test_two_updates_follow_the_optimisers_formula(name):
    momentum = {"train.momentum": 0.5} if name == "sgd" else {}
    config = tiny_config({"train.optimizer": name, "train.weight_decay": 0.1, "train.precision": "float64"} | momentum)
    method = learner_for(config).model.method
    optimizer, expected = TaskOptimizer(method, config.train), method.experts.detach().clone()
    first, second = 0, 0
    for step, gradient in enumerate((0.3, -0.2), start=1):
        method.experts.grad = torch.full_like(expected, gradient)
        optimizer.update(0.01)
        gradient += 0 if name == "adamw" else 0.1 * expected
        if name == "sgd":
            first = 0.5 * first + gradient
            expected = expected - 0.01 * first
        else:
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            direction = first / (1 - 0.9**step) / ((second / (1 - 0.999**step)) ** 0.5 + 1e-8)
            expected = expected * (1 - 0.01 * 0.1 * (name == "adamw")) - 0.01 * direction
    torch.testing.assert_close(method.experts.detach(), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.momentum": 0.5}, "train.momentum would be ignored, because train.optimizer is not sgd"),
        ({"train.warmup_epochs": 3}, "train.warmup_epochs is 3, but train.epochs is only 2"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        tiny_config(change)


@pytest.mark.parametrize(("batch_size", "sizes"), [(6, [6, 6]), (7, [7, 7]), (20, [14])])
def test_drop_last_leaves_out_a_short_batch_unless_it_is_the_only_one(batch_size, sizes):
    learner = learner_for(tiny_config({"train.drop_last": True, "train.batch_size": batch_size}))
    task, images = learner.scenario.tasks[0], ShardedImages(learner.model.reader(learner.scenario), ALONE)
    shards = list(images.steps(task, 0, learner.experiment.train, range(learner.schedule(task).steps)))
    assert [len(shard.batch) for shard in shards] == [shard.total for shard in shards] == 2 * sizes
    for epoch in (shards[: len(sizes)], shards[len(sizes) :]):
        assert len({row for shard in epoch for row in shard.batch.rows}) == sum(sizes)
