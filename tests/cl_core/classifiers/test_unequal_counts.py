import numpy as np
import pytest
import torch

from cl_core.classifiers.class_sums import class_sums
from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.mean_noise import contrast_sums, excess_noise
from cl_core.classifiers.ridge import RidgeClassifier
from cl_core.classifiers.settings import GaussianSettings, RidgeSettings

WIDTH = 300
MEANS = 0.15 * np.random.default_rng(0).normal(size=(9, WIDTH))
KINDS = {
    "distance": lambda: GaussianClassifier(GaussianSettings(shrinkage=1)),
    "cosine": lambda: GaussianClassifier(GaussianSettings(shrinkage=1, cosine=True, centring=1)),
    "ridge": lambda: RidgeClassifier(RidgeSettings(width=1000), None, seed=0),
}


def drawn(counts, seed):
    labels, random = np.repeat(range(len(counts)), counts), np.random.default_rng(seed)
    features = MEANS[labels] + random.normal(size=(len(labels), WIDTH))
    return torch.tensor(features), torch.tensor(labels), torch.tensor(random.normal(size=len(labels)))


def accuracies(kind, *updates, with_draws=True):
    classifier = KINDS[kind]()
    for seed, counts in enumerate(updates):
        features, labels, draws = drawn(counts, seed)
        classifier.state = classifier.fitted(classifier.sums(features, labels, 9, draws if with_draws else None))
    features, labels, _ = drawn([300] * 9, 99)
    return 100 * (classifier.scores(features).argmax(1) == labels).double().view(9, -1).mean(1)


@pytest.mark.parametrize("kind", ["distance", "cosine"])
def test_five_times_the_images_of_two_classes_do_not_cost_the_others(kind):
    before, after = accuracies(kind, [20] * 8), accuracies(kind, [20] * 8, [100] * 2)
    assert (before - after)[2:8].mean() < 2


def test_they_would_if_the_noise_of_the_means_were_taken_for_distance():
    before, after = accuracies("distance", [20] * 8), accuracies("distance", [20] * 8, [100] * 2, with_draws=False)
    assert (before - after)[2:8].mean() > 4


def test_ridge_regression_counts_the_mean_of_a_far_larger_class_as_a_usual_one():
    features, labels, _ = drawn([6, 6, 30], 0)
    classifier = KINDS["ridge"]()
    classifier.state = classifier.fitted(classifier.sums(features, labels, 3))
    hidden = (features @ classifier.state["layer"].double()).relu()
    means = torch.stack([hidden[labels == label].mean(0) for label in range(3)])
    gram = (hidden - means[labels]).T @ (hidden - means[labels]) + 6 * means.T @ means
    expected = torch.linalg.solve(gram + 500 * hidden.square().mean() * torch.eye(1000).double(), 6 * means.T).T
    torch.testing.assert_close(classifier.state["weight"], expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_of_three_images_does_not_cost_the_others(kind):
    before, after = accuracies(kind, [20] * 8), accuracies(kind, [20] * 8, [0] * 8 + [3])
    assert (before - after)[:8].mean() < 2


def test_the_noise_is_an_unseen_images_squared_distance_over_the_count():
    features, labels, draws = drawn([10] * 8 + [60], 0)
    sums = class_sums(features, labels, 9) | contrast_sums(features, labels, 9, draws)
    residuals = features - torch.stack([features[labels == label].mean(0) for label in range(9)])[labels]
    covariance = residuals.T @ residuals / len(labels) + 0.1 * torch.eye(WIDTH)
    unseen = torch.linalg.inv(covariance).trace().item()  # the true covariance is the identity
    found = excess_noise(sums, torch.linalg.cholesky(covariance))
    assert found.tolist() == pytest.approx([unseen * (1 / 10 - 1.5 / 60)] * 8 + [0], rel=0.1)
