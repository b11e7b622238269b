"""Domain-incremental learning: every task has the same classes."""

import dataclasses
from collections import Counter

import pytest
import torch

from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.settings import GaussianSettings
from cl_core.models.heads import TaskHeads
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import Learner
from tests.cl_core.methods.cases import as_domains, scenario_of
from tests.tiny import tiny_config


def test_a_classs_logit_is_the_mean_over_the_domains_heads():
    heads = TaskHeads(1)
    for weights in ([[1.0], [2.0]], [[3.0], [-4.0]], [[5.0], [8.0]]):
        heads.add(range(2))
        heads.layers[-1].load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor([0.0, 1.0])})

    assert heads(torch.tensor([[10.0]])).tolist() == [[30, 21]]
    assert heads.newest(torch.tensor([[10.0]])).tolist() == [[50, 81]]


def test_the_gaussian_classifier_over_domains_is_the_one_fitted_on_all_at_once():
    features = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0, 1] * 3 + [0, 1, 2] * 2)
    stepwise, at_once = GaussianClassifier(GaussianSettings()), GaussianClassifier(GaussianSettings())

    stepwise.state = stepwise.fitted(stepwise.sums(features[:6], labels[:6], 3))
    assert stepwise.scores(features).softmax(1)[:, 2].tolist() == [0] * 12
    stepwise.state = stepwise.fitted(stepwise.sums(features[6:], labels[6:], 3))
    at_once.state = at_once.fitted(at_once.sums(features, labels, 3))

    torch.testing.assert_close(stepwise.scores(features), at_once.scores(features))


@pytest.mark.parametrize("held_out", [True, False])
def test_each_test_image_is_read_once_per_stage_and_counted_for_its_tasks(held_out, monkeypatch):
    monkeypatch.setattr(ContinualModel, "has_fixed_features", lambda _: False)  # fixed ones are computed once in all
    config = tiny_config(recipe="nearest-mean/digits")
    scenario, reads = as_domains(scenario_of(config), held_out), Counter()

    class Spy:
        def open(self, row):
            reads[row] += 1
            return scenario.table.images.open(row)

    learner = Learner(config, dataclasses.replace(scenario, table=dataclasses.replace(scenario.table, images=Spy())))
    learner.run()

    by_task = [{reads[row] for row in task.rows["test"]} for task in scenario.tasks]
    assert by_task == ([{3}, {3}, {3}] if held_out else [{3}, {2}, {1}])
    other = Learner(config, as_domains(scenario_of(config), not held_out))
    other.run()
    shared, apart = (run.progress.correct["test"][-1] for run in ((learner, other) if held_out else (other, learner)))
    assert shared == [sum(apart)] * 3
