"""FeCAM and LayUP, against plain statements of their formulas."""

import numpy as np
import pytest
import torch

from cl_core.data.batches import Request
from cl_core.methods.adapters.layup import PENALTIES, cross_validated_hits
from tests.tiny import learned, tiny_config


def features_by(compute, learner, rows):
    (batch,) = learner.model.reader(learner.scenario).read([Request(tuple(rows))])
    with torch.no_grad():
        return compute(batch.images).numpy(), batch.labels.numpy(), learner.model.scores(batch).numpy()


@pytest.mark.parametrize("images", [1, 7])
def test_fecam_is_the_mahalanobis_distance_under_shrunk_correlations(images):
    changes = {"train.precision": "float64", "method.shrinkage": 0.5, "data.train_per_class": images}
    learner = learned(tiny_config(changes, "fecam/digits"))
    features, labels, _ = features_by(learner.model.backbone, learner, learner.scenario.learned_rows().tolist())
    tested, _, scores = features_by(learner.model.backbone, learner, range(10))
    features, tested = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features, tested))
    for label in range(6):
        own, correlations = features[labels == label], np.eye(features.shape[1])
        if images > 1:
            shrunk = np.cov(own.T) + 0.5 * np.cov(own.T).diagonal().mean() * correlations
            correlations = shrunk / np.sqrt(np.outer(shrunk.diagonal(), shrunk.diagonal()))
        offsets = tested - own.mean(0)
        distances = np.diag(offsets @ np.linalg.inv(correlations) @ offsets.T)
        np.testing.assert_allclose(-0.02 * scores[:, label], distances, atol=1e-12)


def test_layup_is_ridge_regression_on_the_last_blocks_class_tokens():
    changes = {"train.precision": "float64", "method.blocks": 3, "method.adapters": False}
    learner = learned(tiny_config(changes, "layup/digits"))

    def tokens(images):
        leaving = learner.model.backbone.vit.forward_intermediates(images, 3, return_prefix_tokens=True)[1]
        return torch.cat([prefix[:, 0] for _, prefix in leaving], dim=1)

    features, labels, _ = features_by(tokens, learner, learner.scenario.learned_rows().tolist())
    tested, _, scores = features_by(tokens, learner, range(10))
    ridge = learner.model.method.kept["penalty"].item() * np.eye(features.shape[1])
    weight = np.linalg.solve(features.T @ features + ridge, features.T @ np.eye(6)[labels])
    np.testing.assert_allclose(0.1 * scores, tested @ weight, atol=1e-5)


def test_layups_folds_are_stratified_and_keep_the_earlier_tasks():
    random = np.random.default_rng(0)
    labels = np.concatenate([np.arange(20) % 2, 2 + np.arange(24) // 8])
    features, targets = (
        random.standard_normal((44, 30)) + random.standard_normal((5, 30))[labels] / 2 + 1,
        np.eye(5)[labels],
    )
    expected = np.zeros(len(PENALTIES), int)
    for fold in range(4):
        held = np.arange(20 + fold, 44, 4)
        x, y = (np.delete(each, held, axis=0) for each in (features, targets))
        for number, penalty in enumerate(PENALTIES):
            weight = np.linalg.solve(x.T @ x + penalty * np.eye(30), x.T @ y)
            expected[number] += ((features[held] @ weight).argmax(1) == labels[held]).sum()
    given = map(torch.tensor, (features.T @ features, features.T @ targets, features[20:], targets[20:]))
    assert cross_validated_hits(*given).tolist() == expected.tolist()
    assert len(set(expected)) > 3
