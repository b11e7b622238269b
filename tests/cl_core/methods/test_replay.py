"""The replay methods, against plain statements of their formulas."""

from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cl_core.data.batches import Request
from cl_core.errors import InputError
from cl_core.methods.replay.memory import Memory, herding_ranks, merged, trimmed
from cl_core.training.sequence import ALONE
from cl_core.training.sharding import Shard
from cl_core.training.step import TrainingStep
from tests.shallow import shallow
from tests.tiny import learner_for, tiny_config


def after(method, tasks, changes=None):
    size = {} if "method.memory_per_class" in (changes or {}) else {"method.memory": 12}
    config = tiny_config(shallow(method) | size | {"train.precision": "float64"} | (changes or {}), f"{method}/digits")
    learner = learner_for(config)
    learner.run(through_task=tasks)
    return learner


def read(learner, rows):
    return next(learner.model.reader(learner.scenario).read([Request(tuple(rows))]))


def third_tasks_losses(learner):
    """For three new images and all that are kept."""
    task, method = learner.scenario.tasks[2], learner.model.method
    learner.model.add_task(task)
    batch = read(learner, [*task.rows["train"][:3].tolist(), *method.replay().rows])
    losses = TrainingStep(method.train(), ALONE, 100).compute(Shard(batch, len(batch)), [])
    return batch, method.heads(method.backbone(batch.images)).detach(), losses


@pytest.mark.parametrize(("changes", "shares"), [({}, [6, 3, 2]), ({"method.memory_per_class": 4}, [4, 4, 4])])
def test_the_memory_names_equally_many_training_images_of_each_class(changes, shares):
    learner, earlier = after("er", 0, changes), set()
    for task, share in zip(learner.scenario.tasks, shares, strict=True):
        learner.run(through_task=task.index + 1)
        rows = learner.model.method.replay().rows
        assert Counter(learner.scenario.labels[rows].tolist()) == dict.fromkeys(range(task.classes.stop), share)
        assert set(rows) <= earlier | set(task.rows["train"].tolist())
        earlier = set(rows)
    assert {value.dtype for value in learner.model.method.kept.values()} == {torch.int64}


def test_a_memory_too_small_for_the_classes_is_refused():
    with pytest.raises(InputError, match=r"method\.memory is 3, but task 2 brings the classes to 4"):
        after("er", 2, {"method.memory": 3})


def test_a_class_that_recurs_keeps_the_lowest_ranks_of_all_its_images():
    def of(rows, ranks):
        return Memory(torch.tensor(rows), torch.zeros(len(rows), dtype=torch.long), torch.tensor(ranks))

    assert trimmed(merged(trimmed(of([7, 8, 9], [50, 10, 90]), 2), of([1, 2], [70, 30])), 2).rows.tolist() == [2, 8]


@pytest.mark.parametrize("method", ["er", "icarl"])
def test_kept_images_are_replayed_and_augmented_anew(method):
    learner, batches = after(method, 1), []
    kept = learner.model.method.replay().rows
    learner.model.method.register_forward_pre_hook(lambda module, given: batches.extend(given * module.training))
    learner.run(through_task=2)
    uses = Counter(row for batch in batches for row in batch.rows)
    assert uses.keys() == {*kept, *learner.scenario.tasks[1].rows["train"].tolist()}
    if method == "er":
        assert [(len(b), sum(row in kept for row in b.rows)) for b in batches] == [(12, 6), (12, 6), (4, 2)] * 2
    else:
        assert set(uses.values()) == {2}
    often = max(kept, key=uses.get)
    views = [batch.images[batch.rows.index(often)] for batch in batches if often in batch.rows]
    assert len(torch.stack([*views, read(learner, [often]).images[0]]).unique(dim=0)) == 1 + uses[often] > 2


def test_herding_takes_the_image_that_brings_the_mean_nearest():
    features = np.random.default_rng(0).standard_normal((20, 5)) + 1
    labels = np.arange(20) % 2
    ranks = herding_ranks(torch.tensor(features), torch.tensor(labels), 4).numpy()
    for label in (0, 1):
        unit, taken = (own := features[labels == label]) / np.linalg.norm(own, axis=1, keepdims=True), []
        for _ in range(4):
            free = set(range(10)) - set(taken)
            taken.append(min((np.linalg.norm(unit[[*taken, i]].mean(0) - unit.mean(0)), i) for i in free)[1])
        assert ranks[labels == label].argsort()[:4].tolist() == taken


def test_er_takes_the_cross_entropy_over_all_classes():
    batch, logits, losses = third_tasks_losses(after("er", 2))
    torch.testing.assert_close(losses, {"cross_entropy": F.cross_entropy(logits, batch.labels)})


def test_der_holds_replayed_images_to_the_logits_that_they_had_when_they_were_kept():
    learner, then = after("der", 0, {"method.alpha": 0.3, "method.beta": 0.7}), {}
    for number in (1, 2):
        learner.run(through_task=number)
        rows = learner.model.method.replay().rows
        then = dict(zip(rows, learner.model.scores(read(learner, rows)).detach(), strict=True)) | then
    batch, logits, losses = third_tasks_losses(learner)
    errors = [F.mse_loss(now[: len(then[row])], then[row]) for row, now in zip(batch.rows[3:], logits[3:], strict=True)]
    expected = {
        "cross_entropy": F.cross_entropy(logits[:3], batch.labels[:3]),
        "replayed_logits": 0.3 * torch.stack(errors).mean(),
        "replayed_labels": 0.7 * F.cross_entropy(logits[3:], batch.labels[3:]),
    }
    assert expected["replayed_logits"] > 0
    torch.testing.assert_close(losses, expected)


def test_icarl_distils_old_sigmoids_and_predicts_by_the_kept_images_means():
    learner = after("icarl", 2)
    method = learner.model.method
    kept, tested = read(learner, method.replay().rows), read(learner, range(30))
    unit = F.normalize(method(kept).features)
    means = F.normalize(torch.stack([unit[kept.labels == label].mean(0) for label in range(4)]))
    nearest = torch.cdist(F.normalize(method(tested).features), means).argmin(1)
    assert learner.model.scores(tested).argmax(1).tolist() == nearest.tolist()

    old_bias = method.heads.layers[0].bias
    learner.model.add_task(learner.scenario.tasks[2])
    batch = read(learner, [*learner.scenario.tasks[2].rows["train"][:3].tolist(), *kept.rows])
    targets = F.one_hot(batch.labels, 6).double()
    with torch.no_grad():
        targets[:, :4] = method.heads(method.backbone(batch.images))[:, :4].sigmoid()
        old_bias += 1
    losses = TrainingStep(method.train(), ALONE, 100).compute(Shard(batch, len(batch)), [])
    expected = F.binary_cross_entropy_with_logits(method.heads(method.backbone(batch.images)), targets)
    torch.testing.assert_close(sum(losses.values()), expected.detach())
