"""What is read, computed and stored as tasks add up."""

from collections import Counter

import pytest
import torch

from cl_core.data.batches import Batch
from cl_core.data.loader import Loader
from cl_core.diagnosis import diagnose
from cl_core.errors import Diverged
from cl_core.methods.contract import Method
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import CPU, Listener, Next
from cl_core.training.state import Snapshot
from tests.shallow import shallow
from tests.tiny import KeepEverySnapshot, assert_identical, learned, learner_for, tiny_config


class MergesInTheLastTask(Method):
    def end_task(self, task, work):
        if task.index == 2:
            self.backbone.vit.norm.weight.data.neg_()


@pytest.fixture
def reads(monkeypatch):
    """The rows of each read."""
    load, reads = Loader.load, []

    def noting(loader, requests):
        requests = list(requests)
        reads.append([row for request in requests for row in request.rows])
        return load(loader, requests)

    monkeypatch.setattr(Loader, "load", noting)
    return reads


def small(method, changes=None):
    return tiny_config(shallow() | (changes or {}), f"{method}/digits")


def test_a_stage_and_an_evaluation_are_one_read_each(reads):
    learned(small("vpt", {"classifier": "own"}))
    assert list(map(len, reads)) == [2 * 14, 10, 2 * 14, 20, 2 * 14, 30]


@pytest.mark.parametrize(
    ("method", "changes", "times_read"),
    [
        ("nearest-mean", {}, [1, 1, 1]),
        ("linear-probe", {"classifier": "own"}, [1, 1, 1]),
        ("linear-probe", {"method.name": f"{__name__}:MergesInTheLastTask"}, [2, 2, 1]),
    ],
)
def test_fixed_features_are_computed_once_and_change_no_result(method, changes, times_read, reads, monkeypatch):
    cached = learned(config := small(method, changes))
    counts = Counter(row for read in reads for row in read)
    assert [counts[task.rows["test"][0]] for task in cached.scenario.tasks] == times_read

    monkeypatch.setattr(type(cached.model), "has_fixed_features", lambda _: False)
    plain = learned(config).progress
    assert (cached.progress.correct, cached.progress.in_own_task) == (plain.correct, plain.in_own_task)
    assert cached.progress.task_probabilities == pytest.approx(plain.task_probabilities, abs=1e-5)


def test_a_replay_finds_no_drift_until_the_features_change(monkeypatch):
    monkeypatch.setattr("cl_core.diagnosis._IMAGES_IN_ALL", 12)  # so that tasks share a batch
    learner, weights = learner_for(small("linear-probe", {"method.name": f"{__name__}:MergesInTheLastTask"})), []
    for task in range(3):
        learner.run(through_task=task + 1)
        weights.append(learner.model.weights())
    weights[2]["method.backbone.vit.cls_token"] = torch.randn(1, 1, 64, generator=torch.Generator().manual_seed(0))
    drift = diagnose(ContinualModel(learner.experiment, 3, CPU), learner.scenario, weights).drift["features"]
    assert max(drift[0]) == 0 < min(drift[1])


def test_the_ridge_heads_compact_weights_are_small_and_predict_alike():
    learner = learned(small("nearest-mean", {"classifier": "ridge", "ridge.width": 200}))
    whole, compact = learner.model.weights(), learner.model.weights(compact=True)
    assert sum(value.nbytes for value in compact.values()) < 0.15 * sum(value.nbytes for value in whole.values())
    loaded = ContinualModel(learner.experiment, 3, CPU)
    loaded.restore(Snapshot(learner.progress, compact), learner.scenario.tasks)
    batch = Batch(torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.zeros(8))
    torch.testing.assert_close(loaded.scores(batch), learner.model.scores(batch), rtol=1e-5, atol=1e-5)


def logging_seldom(config):
    learner = learner_for(config)
    learner._steps_between_logs = 10
    return learner


def test_losses_that_are_read_later_are_the_same_and_complete_in_a_checkpoint():
    class CheckpointAtStepThree(KeepEverySnapshot):
        def advanced(self, progress):
            return Next.CHECKPOINT if progress.step == 3 else Next.CONTINUE

    late, listener, expected = logging_seldom(config := small("vpt")), CheckpointAtStepThree(), learned(config)
    late.run(listener)
    assert late.progress.losses == expected.progress.losses
    assert_identical(late.snapshot().tensors, expected.snapshot().tensors)
    assert [snapshot.progress.steps_taken for snapshot in listener.snapshots] == [3, 6, 9, 12, 15, 18]


def test_a_nan_that_is_read_later_is_blamed_on_its_own_step():
    learner = logging_seldom(small("vpt"))
    poison = lambda _, __, features: features * torch.nan if learner.progress.step == 2 else features  # noqa: E731
    learner.model.backbone.register_forward_hook(poison)
    with pytest.raises(Diverged, match="the loss is nan at task 1, step 3"):
        learner.run(Listener())
