import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cl_core.classifiers.calibration import Calibration, CalibrationSettings, as_if_unseen, fit_temperature
from cl_core.classifiers.class_sums import class_sums
from cl_core.classifiers.gaussian import GaussianClassifier, GaussianSettings
from cl_core.classifiers.novelty import fit_novelty, novelty
from cl_core.classifiers.ridge import RidgeClassifier, RidgeSettings
from cl_core.classifiers.sample import Candidates
from cl_core.metrics import calibration_error

WIDTH, CLASSES = 96, 10
MEANS = 0.25 * np.random.default_rng(0).normal(size=(CLASSES, WIDTH))
KINDS = {
    "gaussian": lambda: GaussianClassifier(GaussianSettings()),
    "ridge": lambda: RidgeClassifier(RidgeSettings(width=200), None, seed=0),
}


def drawn(classes, count, seed):
    labels = np.repeat(classes, count)
    noise = np.random.default_rng(seed).normal(size=(len(labels), WIDTH))
    return torch.tensor(MEANS[labels] + noise), torch.tensor(labels)


def calibrated(kind, tasks, samples=1000, exposure=None):
    calibration = Calibration(CalibrationSettings(samples=samples), classifier := KINDS[kind]())
    for seed, (features, labels) in enumerate(tasks):
        candidates = Candidates(rows := np.arange(len(labels)), samples, np.random.default_rng(seed))
        classifier.state = classifier.fitted(classifier.sums(features, labels, CLASSES))
        sample = candidates.sums(rows.tolist(), features, labels, 0 * labels if exposure is None else exposure)
        calibration.add(calibration.sums(features, labels, CLASSES) | sample, torch.float64)
    calibration.fit()
    return classifier, calibration


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_and_thresholds_hold_on_unseen_images_after_updates(kind):
    updates = [drawn(range(5), 60, 1), drawn(range(5, 9), 60, 2), drawn([9], 5, 3), drawn([9], 55, 4)]
    classifier, calibration = calibrated(kind, updates, samples=500)
    features, labels = drawn(range(CLASSES), 400, 5)
    scores = classifier.scores(features)
    chances, predicted = calibration.probabilities(scores).max(1)
    assert predicted.equal(scores.argmax(1))
    correct = (predicted == labels).numpy()
    assert (
        calibration_error(chances.numpy(), correct)
        < 0.04
        < calibration_error(scores.softmax(1).amax(1).numpy(), correct)
    )
    assert 0.03 < (calibration.novelty(features) > calibration.threshold(0.05)).double().mean() < 0.08


def test_held_out_images_correct_the_threshold_where_training_drew_the_others_to_their_means():
    (features, labels), (unseen, _) = drawn(range(CLASSES), 100, 1), drawn(range(CLASSES), 400, 2)
    exposure, means = torch.where(torch.arange(len(labels)) % 10 == 0, -1, 1), torch.tensor(MEANS)[labels]
    fitted = torch.where(exposure[:, None] > 0, means + 0.7 * (features - means), features)

    def withheld(exposure):
        calibration = calibrated("gaussian", [(fitted, labels)], exposure=exposure)[1]
        return (calibration.novelty(unseen) > calibration.threshold(0.05)).double().mean()

    assert 0.01 < withheld(exposure) < 0.08 < 0.12 < withheld(None)
    assert withheld(-exposure) == withheld(None)  # a threshold is never lowered


def test_only_trained_images_are_scaled_and_only_by_enough_held_out_ones():
    novelties = torch.tensor([0.1, 0.3] * 5 + [0.3] * 10 + [0.25])
    exposure = torch.tensor([1] * 10 + [-1] * 10 + [0])
    assert as_if_unseen(novelties, exposure).tolist() == pytest.approx([0.15, 0.45] * 5 + [0.3] * 10 + [0.25])
    exposure[10] = 0
    assert as_if_unseen(novelties, exposure).equal(novelties)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fold_is_scored_as_by_a_model_that_never_had_it(kind):
    features, labels = drawn(range(CLASSES), 4, 1)
    is_out = torch.arange(len(labels)) % 5 == 0
    scores, strangeness = calibrated(kind, [(features, labels)])[1]._left_out(features[is_out], labels[is_out])
    classifier, calibration = calibrated(kind, [(features[~is_out], labels[~is_out])])
    torch.testing.assert_close(scores, classifier.scores(features[is_out]))
    torch.testing.assert_close(strangeness, calibration.novelty(features[is_out]))


def test_the_sample_is_bounded_and_drawn_evenly_from_tasks_of_any_size():
    tasks = [drawn([0], 1500, 1), drawn([1], 100, 2), drawn([2], 400, 3)]
    state = calibrated("gaussian", tasks, samples=400)[1].state
    assert state["labels"].bincount().tolist() == pytest.approx([300, 20, 80], abs=16)
    assert len(state["features"].unique(dim=0)) == 400
    for label, (features, _) in enumerate(tasks):
        assert (state["features"][state["labels"] == label, None] == features).all(2).any(1).all()


def test_the_temperature_has_the_lowest_cross_entropy():
    generator = torch.Generator().manual_seed(0)
    scores = 10 * torch.randn(5000, 4, generator=generator, dtype=torch.float64)
    labels = (scores / 7).softmax(1).multinomial(1, generator=generator)[:, 0]
    best = min(np.arange(5, 9, 0.01), key=lambda temperature: F.cross_entropy(scores / temperature, labels))
    assert fit_temperature(F.pad(scores, (0, 1), value=-torch.inf), labels) == pytest.approx(best, abs=0.01)


def test_a_sample_without_an_error_does_not_make_the_model_certain():
    scores = torch.tensor([[500.0, 0]] * 18, dtype=torch.float64)
    temperature = fit_temperature(scores, torch.zeros(18, dtype=torch.long))
    assert (scores / temperature).softmax(1)[0, 0] == pytest.approx(19 / 20)


def test_novelty_is_one_minus_the_best_cosine_under_the_shrunk_covariance():
    (features, labels), (queries, _) = drawn([0, 1, 3], 20, 1), drawn([0, 5], 2, 2)
    means = features.numpy().reshape(3, 20, WIDTH).mean(1)
    covariance = np.cov((features.numpy() - means.repeat(20, 0)).T)
    metric = np.linalg.inv(covariance + 2 * np.trace(covariance) / WIDTH * np.eye(WIDTH))
    centre = means.mean(0) / 2

    def cosine(a, b):
        return a @ metric @ b / np.sqrt((a @ metric @ a) * (b @ metric @ b))

    expected = [1 - max(cosine(query - centre, mean - centre) for mean in means) for query in queries.numpy()]
    assert novelty(queries, **fit_novelty(class_sums(features, labels, 4))).tolist() == pytest.approx(expected)


def test_too_few_images_leave_a_model_uncalibrated_and_a_single_class_does_not():
    assert not calibrated("gaussian", [drawn(range(3), 3, 1)])[1].is_fitted
    assert not calibrated("gaussian", [drawn(range(CLASSES), 1, 1)])[1].is_fitted
    classifier, calibration = calibrated("gaussian", [drawn([2], 10, 1)])
    assert calibration.probabilities(classifier.scores(drawn([2], 1, 2)[0]))[0, 2] == 1
    assert 0 < calibration.threshold(0.05) < 2
