import dataclasses

import pytest
import torch

from cl_core.data.batches import Request
from cl_core.diagnosis import diagnose
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import CPU
from tests.tiny import assert_identical, learned, learner_for, tiny_config


def images_of(learner, task):
    return next(
        learner.model.reader(learner.scenario).read([Request(tuple(learner.scenario.tasks[task].rows["test"]))])
    )


@torch.no_grad()
def prompts_and_features(learner, task):
    method = learner.model.method
    routing = method.trace(images_of(learner, task))[1]
    return torch.einsum("nbm,bmld->nbld", routing["mixture"], method.experts).flatten(2), routing["input"][:, 1:]


def test_drift_is_the_relative_change_of_old_test_images_since_their_own_task():
    learner, weights, then = learner_for(tiny_config({"train.precision": "float64"})), [], []
    for task in range(3):
        learner.run(through_task=task + 1)
        weights.append(learner.model.weights())
        then.append(prompts_and_features(learner, task))
    opened, store = set(), learner.scenario.table.images

    class Spy:
        def open(self, row):
            opened.add(row)
            return store.open(row)

    spied = dataclasses.replace(learner.scenario, table=dataclasses.replace(learner.scenario.table, images=Spy()))
    drift = diagnose(ContinualModel(learner.experiment, 3, CPU), spied, weights).drift

    assert opened == {row for task in learner.scenario.tasks for row in task.rows["test"]}
    for part, name in enumerate(("prompts", "features")):
        now = torch.cat([prompts_and_features(learner, task)[part] for task in range(2)])
        before = torch.cat([then[task][part] for task in range(2)])
        sizes = torch.stack([now, before]).norm(dim=3).amax(0)
        expected = ((now - before).norm(dim=2).mean(0) / sizes.mean(0)).tolist()
        assert min(expected) > 0
        assert drift[name][-1][: len(expected)] == pytest.approx(expected)


def test_errors_are_split_by_task_and_probabilities_summed_by_task():
    learner = learned(tiny_config({"classifier": "own"}))
    with torch.no_grad():
        scores = [learner.model.scores(images_of(learner, task)) for task in range(3)]
    assert learner.progress.in_own_task[-1] == [int((scores[task].argmax(1) // 2 == task).sum()) for task in range(3)]
    by_task = torch.cat(scores).softmax(1).view(-1, 3, 2).sum(2).mean(0)
    assert learner.progress.task_probabilities == pytest.approx(by_task.tolist(), abs=1e-6)


def test_testing_within_tasks_changes_no_weight_and_ends_at_the_tasks_accuracy():
    changes = {"classifier": "own", "method.noise": True}
    watched = learned(tiny_config(changes | {"train.evaluate_steps": 5}))
    assert_identical(watched.snapshot().tensors, learned(tiny_config(changes)).snapshot().tensors)
    points, scores = watched.progress.within_tasks, watched.progress.scores()["test"]
    assert [step for step, _, _ in points] == [1, 6, 7, 12, 13, 18]
    assert [everything for _, _, everything in points[1::2]] == pytest.approx(scores.accuracy_by_stage)
    assert [earlier for _, earlier, _ in points[1:4:2]] == [None, scores.accuracy_matrix[1][0]]
