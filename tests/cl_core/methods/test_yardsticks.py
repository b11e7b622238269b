"""Fine-tuning and the nearest class mean."""

import pytest
import torch
import torch.nn.functional as F

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from tests.cl_core.methods.cases import Work
from tests.tiny import assert_identical, learner_for, tiny_config


@pytest.mark.parametrize(("method", "moves"), [("finetune", True), ("linear-probe", False), ("evoprompt-s", False)])
def test_only_fine_tuning_moves_and_saves_the_backbone(method, moves):
    learner = learner_for(tiny_config({"train.epochs": 1}, f"{method}/digits"))
    matrices = {name: value for name, value in learner.model.backbone.named_parameters() if value.ndim > 1}
    before = {name: value.clone() for name, value in matrices.items()}

    learner.run(through_task=2)

    for name, value in matrices.items():
        assert (not torch.equal(value, before[name])) == moves
        assert (f"method.backbone.{name}" in learner.snapshot().tensors) == moves


def nearest_mean_after(tasks):
    method = learner_for(tiny_config(recipe="nearest-mean/digits")).model.method
    for index, (classes, batch) in enumerate(tasks):
        method.add_task(Task(index, classes, {}))
        method.end_task(Task(index, classes, {}), Work(batch))
    return method


@pytest.mark.parametrize(
    ("classes", "labels"),
    [([range(2), range(2, 4)], [0, 0, 0, 1, 2, 3, 3, 3]), ([range(4), range(4)], [0, 1, 2, 3, 0, 0, 0, 1])],
    ids=["classes", "domains"],
)
def test_the_nearest_mean_scores_by_cosine_to_the_mean_of_all_of_a_classs_images(classes, labels):
    batch = Batch(torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.tensor(labels))
    method = nearest_mean_after(zip(classes, batch.split(4), strict=True))
    features = method.backbone(batch.images)
    means = torch.stack([features[batch.labels == label].mean(0) for label in range(4)])

    torch.testing.assert_close(method.scores(features) * 0.05, F.cosine_similarity(features[:, None], means, dim=-1))


def test_the_nearest_mean_never_predicts_a_class_that_no_domain_has_shown():
    method = nearest_mean_after([(range(2), Batch(torch.ones(1, 3, 32, 32), torch.tensor([1])))])
    assert_identical(method.scores(-method.sums[1:]).argmax(1), torch.tensor([1]))
