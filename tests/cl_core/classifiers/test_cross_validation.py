import numpy as np
import pytest
import torch

from cl_core.classifiers import cross_validation
from cl_core.classifiers.cross_validation import FOLDS, can_be_scored, cross_validated, folds_of


def clusters(classes, count, width, noise=1.0):
    random, labels = np.random.default_rng(0), np.arange(classes * count) % classes
    features = random.normal(size=(classes, width))[labels] + noise * random.normal(size=(len(labels), width))
    return torch.from_numpy(features).half(), labels


def test_every_class_is_spread_evenly_and_copies_share_a_fold_whatever_their_labels():
    labels = np.arange(70) % 7
    assert all(np.bincount(folds_of(labels, np.arange(70))[labels == c]).tolist() == [2] * FOLDS for c in range(7))
    folds = folds_of(labels, np.arange(70) // 2)
    assert (folds[::2] == folds[1::2]).all()


def test_an_image_needs_another_of_its_class_and_a_rival():
    def scored(labels, twins):
        return can_be_scored(np.array(labels), folds_of(np.array(labels), np.array(twins))).tolist()

    assert scored([0, 0, 1, 2, 2], [0, 1, 2, 3, 3]) == [True, True, False, False, False]
    assert scored([0, 0, 0], [0, 1, 2]) == [False] * 3


def test_an_images_label_changes_its_own_logits_only_by_the_common_temperature():
    features, labels = clusters(4, 10, 200, noise=3)
    folds, changed = folds_of(labels, np.arange(40)), np.where(np.arange(40) == 0, 1, labels)
    before, after = (torch.nn.functional.normalize(cross_validated(features, y, folds)) for y in (labels, changed))
    assert ((before - after).abs().amax(1) < 1e-5).tolist() == (folds == folds[0]).tolist()


def test_probabilities_are_as_sure_as_they_are_right_and_do_not_depend_on_chunks(monkeypatch):
    features, labels = clusters(10, 50, 16, noise=2)
    logits = cross_validated(features, labels, folds := folds_of(labels, np.arange(500)))
    accuracy = (logits.argmax(1).numpy() == labels).mean()
    assert 0.4 < accuracy < 0.9
    assert logits.softmax(1).amax(1).mean().item() == pytest.approx(accuracy, abs=0.05)
    monkeypatch.setattr(cross_validation, "_ROWS_AT_ONCE", 37)
    torch.testing.assert_close(cross_validated(features, labels, folds), logits)
