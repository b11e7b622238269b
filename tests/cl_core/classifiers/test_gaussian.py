import numpy as np
import torch
from scipy.stats import multivariate_normal

from cl_core.classifiers.gaussian import GaussianClassifier, GaussianSettings


def fitted(*tasks):
    classifier = GaussianClassifier(GaussianSettings(shrinkage=0.3))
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
