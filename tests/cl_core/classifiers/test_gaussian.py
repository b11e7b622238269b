import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.settings import GaussianSettings


def fitted(*tasks, cosine=False):
    classifier = GaussianClassifier(GaussianSettings(shrinkage=0.3, cosine=cosine))
    for features, labels in tasks:
        sums = classifier.sums(torch.tensor(features), torch.tensor(labels), max(labels) + 1)
        classifier.state = classifier.fitted(sums)
    return classifier


def test_task_by_task_sums_give_the_gaussian_likelihoods_of_all_images():
    random = np.random.default_rng(0)
    labels = np.repeat(range(5), [4, 9, 6, 3, 8])
    features = random.normal(size=(30, 6)) @ random.normal(size=(6, 6)) + 3 * random.normal(size=(5, 6))[labels]
    classifier = fitted((features[:13], labels[:13]), (features[13:], labels[13:]))

    means = np.stack([features[labels == label].mean(0) for label in range(5)])
    covariance = np.cov((features - means[labels]).T, bias=True)
    covariance += 0.3 * np.trace(covariance) / 6 * np.eye(6)
    likelihoods = np.stack([multivariate_normal(mean, covariance).logpdf(features) for mean in means], axis=1)
    scores = classifier.scores(torch.tensor(features))
    torch.testing.assert_close(scores.log_softmax(1), torch.tensor(likelihoods).log_softmax(1))


def test_one_image_a_class_gives_the_nearest_mean():
    classifier = fitted(([[0.0, 1], [4, 0]], [0, 1]))
    assert classifier.scores(torch.tensor([[1.5, 1], [2.5, 0]])).argmax(1).tolist() == [0, 1]


def test_cosine_scores_are_the_whitened_cosines_and_leave_out_a_class_without_images():
    random = np.random.default_rng(1)
    present, labels = [0, 1, 3], np.repeat([0, 1, 3], [5, 9, 6])
    features = random.normal(size=(20, 6)) @ random.normal(size=(6, 6)) + 3 * random.normal(size=(4, 6))[labels]
    classifier = fitted((features[:14], labels[:14]), (features[14:], labels[14:]), cosine=True)

    means = {label: features[labels == label].mean(0) for label in present}
    covariance = np.cov((features - [means[label] for label in labels]).T, bias=True)
    covariance += 0.3 * np.trace(covariance) / 6 * np.eye(6)
    whitening, centre = np.linalg.cholesky(np.linalg.inv(covariance)), np.mean(list(means.values()), axis=0) / 2
    points, directions = ((np.array(rows) - centre) @ whitening for rows in (features, list(means.values())))
    factors = np.linalg.norm(points, axis=1, keepdims=True) * np.sqrt((directions**2).sum(1).mean())
    scores = classifier.scores(torch.tensor(features)).numpy()
    np.testing.assert_allclose(scores[:, present] / factors, 1 - cdist(points, directions, "cosine"), atol=1e-10)
    assert np.isneginf(scores[:, 2]).all()


@pytest.mark.parametrize("images_per_class", [1, 10])
def test_cosine_scores_find_a_class_that_lies_between_two_others(images_per_class):
    labels = np.repeat(range(3), images_per_class)
    features = np.array([[-2.0, 5], [0, 5], [2, 5]])[labels] + 0.1 * np.random.default_rng(2).normal(
        size=(len(labels), 2)
    )
    assert fitted((features, labels), cosine=True).scores(torch.tensor(features)).argmax(1).tolist() == labels.tolist()
