import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from cl_core.classifiers.class_sums import class_sums
from cl_core.classifiers.drift import drift_map, drift_sums, moved
from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.data.batches import Request
from cl_core.methods import METHODS, find_method
from tests.cl_core.methods.cases import NEEDS
from tests.shallow import shallow
from tests.tiny import learner_for, tiny_config


def regressed(old, before, after, shrinkage):
    ridge = Ridge(alpha=shrinkage * len(before) * before.var(0).mean()).fit(before, after - before)
    return torch.tensor(old + ridge.predict(old))


def test_old_sums_become_those_of_old_features_moved_by_the_regression():
    random = np.random.default_rng(0)
    old, before, labels = random.normal(size=(20, 5)), 2 + random.normal(size=(12, 5)), torch.arange(20) % 3
    after = np.tanh(before @ random.normal(size=(5, 5)))

    sums = drift_sums(torch.tensor(before), torch.tensor(after))
    found = moved(class_sums(torch.tensor(old), labels, 3), drift_map(sums, shrinkage=0.3))

    torch.testing.assert_close(found, class_sums(regressed(old, before, after, 0.3), labels, 3))


def test_the_leading_features_can_explain_the_drift_of_all():
    random = np.random.default_rng(0)
    old, before, labels = random.normal(size=(20, 5)), 2 + random.normal(size=(12, 5)), torch.arange(20) % 3
    after, draws = np.tanh(before @ random.normal(size=(5, 5))), torch.tensor(random.normal(size=20))
    ridge = Ridge(alpha=0.3 * 12 * before[:, :2].var(0).mean()).fit(before[:, :2], after - before)

    def sums_of(features):
        return GaussianClassifier.sums(torch.tensor(features), labels, 3, draws)

    found = moved(sums_of(old), drift_map(drift_sums(torch.tensor(before), torch.tensor(after), 2), 0.3))
    torch.testing.assert_close(found, sums_of(old + ridge.predict(old[:, :2])))


@pytest.mark.parametrize("method", [name for name in METHODS if not find_method(name).features_grow])
def test_the_drift_is_measured_between_the_ends_of_two_tasks(method):
    changes = {"classifier": "gaussian", "gaussian.follow_drift": True, "train.precision": "float64", "train.epochs": 1}
    changes |= {"readout.blocks": 0, "readout.copies": 0}
    learner = learner_for(tiny_config(changes | shallow(method) | NEEDS.get(method, {}), f"{method}/digits"))
    requests = [Request(tuple(task.rows["train"].tolist())) for task in learner.scenario.tasks[:2]]
    first, second = learner.model.reader(learner.scenario).read(requests)

    def features(batch):
        return learner.model.method(batch).features.detach().numpy()

    learner.run(through_task=1)
    old, before = features(first), features(second)
    learner.run(through_task=2)

    expected = class_sums(regressed(old, before, features(second), 0.3), first.labels, 2)["class_sums"]
    torch.testing.assert_close(learner.model.classifier.state["class_sums"][:2], expected)
