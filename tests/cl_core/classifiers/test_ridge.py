import numpy as np
import torch
from sklearn.linear_model import Ridge

from cl_core.classifiers.ridge import RidgeClassifier
from cl_core.classifiers.settings import RidgeSettings


def test_task_by_task_sums_give_the_ridge_regression_on_all_images():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(30, 6)), np.repeat([0, 1, 3, 4], [4, 9, 9, 8])
    classifier = RidgeClassifier(RidgeSettings(width=40, penalty=2), 6, seed=1)
    for part, classes in ((slice(13), 2), (slice(13, None), 5)):
        sums = classifier.sums(torch.tensor(features[part]), torch.tensor(labels[part]), classes)
        classifier.state = classifier.fitted(sums)

    hidden = np.maximum(features @ classifier.state["layer"].numpy(), 0)
    expected = Ridge(alpha=2 * np.mean(hidden**2), fit_intercept=False).fit(hidden, np.eye(5)[labels]).predict(hidden)
    expected[:, 2] = -np.inf  # no image had this class
    np.testing.assert_allclose(classifier.scores(torch.tensor(features)), 10 * expected, atol=1e-9)
