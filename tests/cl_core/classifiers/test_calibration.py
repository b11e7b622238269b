import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cl_core.classifiers.calibration import Calibration, HeldOut
from cl_core.classifiers.class_sums import class_sums
from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.held_out_scores import best_temperature, gap_sums, novelty_histogram, novelty_quantiles
from cl_core.classifiers.novelty import fit_novelty, novelty
from cl_core.classifiers.ridge import RidgeClassifier
from cl_core.classifiers.settings import CalibrationSettings, GaussianSettings, RidgeSettings
from cl_core.metrics import calibration_error
from cl_core.training.sharding import ShardedImages
from orchestration.config.resolve import load_config
from tests.digit_folders import NAMES, ON_FOLDERS, write_digits
from tests.tiny import learned, learner_for, tiny_config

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


def calibrated(kind, tasks, untrained=slice(None), copies=1):
    calibration = Calibration(CalibrationSettings(), classifier := KINDS[kind]())
    for features, labels in tasks:
        own = labels[untrained]
        held_out = HeldOut(
            features[untrained, None], own, 0 * own, torch.full_like(own, copies), features[untrained, None]
        )
        features, labels = features.repeat(copies, 1), labels.repeat(copies)
        classifier.state = classifier.fitted(classifier.sums(features, labels, CLASSES, 0 * labels))
        calibration.state = calibration.with_task(calibration.sums(features, labels, CLASSES), held_out)
    calibration.fit()
    return classifier, calibration


def withheld(calibration, features):
    return (calibration.novelty(features) > calibration.threshold(0.05)).double().mean()


@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_and_thresholds_hold_on_unseen_images_after_updates(kind):
    updates = [drawn(range(5), 60, 1), drawn(range(5, 9), 60, 2), drawn([9], 5, 3), drawn([9], 55, 4)]
    classifier, calibration = calibrated(kind, updates)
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
    assert 0.03 < withheld(calibration, features) < 0.07


def test_new_classes_that_are_near_only_to_one_another_leave_the_old_images_scores_alone():
    old, (features, labels) = drawn(range(4), 60, 1), drawn(range(4, CLASSES), 10, 2)
    of_another_kind = features - torch.tensor(MEANS[labels]) + 0.3, labels
    before, after = (calibrated("gaussian", tasks)[1].state["novelties"] for tasks in ([old], [old, of_another_kind]))
    torch.testing.assert_close(after[:4], before[:4])


def test_held_out_images_give_the_threshold_where_training_drew_the_others_to_their_means():
    (features, labels), (unseen, _) = drawn(range(CLASSES), 200, 1), drawn(range(CLASSES), 400, 2)
    held_out, means = torch.arange(len(labels)) % 5 == 0, torch.tensor(MEANS)[labels]
    fitted = torch.where(held_out[:, None], features, means + 0.7 * (features - means))
    assert 0.03 < withheld(calibrated("gaussian", [(fitted, labels)], held_out)[1], unseen) < 0.07
    assert withheld(calibrated("gaussian", [(fitted, labels)])[1], unseen) > 0.12


@pytest.mark.parametrize("kind", KINDS)
def test_a_fold_is_scored_as_by_a_model_that_never_had_it(kind):
    features, labels = drawn(range(CLASSES), 4, 1)
    is_out = torch.arange(len(labels)) % 4 == 0
    found = calibrated(kind, [(features, labels)], is_out)[1]
    classifier, calibration = calibrated(kind, [(features[~is_out], labels[~is_out])])
    right = (classifier.scores(features[is_out]).argmax(1) == labels[is_out]).sum()
    assert found.last_check == (CLASSES, right)
    expected = novelty_histogram(calibration.novelty(features[is_out]), labels[is_out], CLASSES)
    torch.testing.assert_close(found.state["novelties"], expected)


def test_the_state_has_the_same_shapes_for_any_number_of_images():
    few, many = (calibrated("gaussian", [drawn(range(CLASSES), count, 1)])[1].state for count in (3, 50))
    assert {name: value.shape for name, value in few.items()} == {name: value.shape for name, value in many.items()}


def test_the_quantiles_are_those_of_the_scores_with_every_class_counted_alike():
    values = torch.rand(3000, generator=torch.Generator().manual_seed(0), dtype=torch.float64) + 0.1
    values[:1000] /= 2
    histogram = novelty_histogram(values, (torch.arange(3000) >= 1000).long(), 3)
    expected = np.quantile(torch.cat([values[:1000], values]).numpy(), [0.1, 0.5, 0.95])
    assert novelty_quantiles(histogram)[[99, 499, 949]].tolist() == pytest.approx(expected, rel=0.005)


def test_the_temperature_has_the_lowest_cross_entropy():
    generator = torch.Generator().manual_seed(0)
    scores = 10 * torch.randn(5000, 4, generator=generator, dtype=torch.float64)
    labels = (scores / 7).softmax(1).multinomial(1, generator=generator)[:, 0]
    best = min(np.arange(5, 9, 0.01), key=lambda temperature: F.cross_entropy(scores / temperature, labels))
    assert best_temperature(gap_sums(F.pad(scores, (0, 1), value=-torch.inf), labels)) == pytest.approx(best, abs=0.01)


def test_images_without_an_error_do_not_make_the_model_certain():
    scores = torch.tensor([[1.0, 0]] * 18, dtype=torch.float64)
    temperature = best_temperature(gap_sums(scores, torch.zeros(18, dtype=torch.long)))
    assert (scores / temperature).softmax(1)[0, 0] == pytest.approx(19 / 20, abs=1e-3)


def test_novelty_is_one_minus_the_best_cosine_after_damping_an_axis_for_every_eight_images():
    (features, labels), (queries, _) = drawn([0, 1, 3], 20, 1), drawn([0, 5], 2, 2)
    means = features.numpy().reshape(3, 20, WIDTH).mean(1)
    variances, axes = np.linalg.eigh(np.cov((features.numpy() - means.repeat(20, 0)).T))
    largest = np.where(np.arange(WIDTH) >= WIDTH - 57 // 8, variances, 0)
    metric = np.linalg.inv(axes * largest @ axes.T + 2 * variances.mean() * np.eye(WIDTH))
    centre = means.mean(0) / 2

    def cosine(a, b):
        return a @ metric @ b / np.sqrt((a @ metric @ a) * (b @ metric @ b))

    expected = [1 - max(cosine(query - centre, mean - centre) for mean in means) for query in queries.numpy()]
    assert novelty(queries, **fit_novelty(class_sums(features, labels, 4))).tolist() == pytest.approx(expected)


def test_what_predicts_does_not_span_the_training_images():
    features, labels = drawn(range(2), 20, 1)
    fitted = fit_novelty(class_sums(features, labels, 2))
    rows = torch.cat([fitted["centre"][None], fitted["axes"], fitted["directions"]])
    outside = features - features @ torch.linalg.pinv(rows) @ rows
    assert (outside.norm(dim=1) > 0.4 * features.norm(dim=1)).all()


def test_too_few_images_leave_a_model_uncalibrated_and_a_single_class_does_not():
    assert not calibrated("gaussian", [drawn(range(3), 3, 1)])[1].is_fitted
    assert not calibrated("gaussian", [drawn(range(CLASSES), 1, 1)])[1].is_fitted
    classifier, calibration = calibrated("gaussian", [drawn([2], 10, 1)])
    assert calibration.probabilities(classifier.scores(drawn([2], 1, 2)[0]))[0, 2] == 1
    assert 0 < calibration.threshold(0.05) < 2


def test_exactly_the_images_that_took_no_step_calibrate_and_the_classifier_learns_all(monkeypatch):
    stepped, steps = set(), ShardedImages.steps

    def watched(*arguments):
        for shard in steps(*arguments):
            stepped.update(shard.batch.rows)
            yield shard

    monkeypatch.setattr(ShardedImages, "steps", watched)
    learner, scored = learner_for(tiny_config({"calibration.held_out": 0.25, "train.epochs": 1})), set()
    sums = learner.model.classifier_sums
    learner.model.classifier_sums = lambda *arguments: scored.update(arguments[-1]._place_of) or sums(*arguments)
    learner.run()
    assert scored == {row for task in learner.scenario.tasks for row in task.rows["train"].tolist()} - stepped
    assert learner.model.calibration.state["novelties"].sum(1).tolist() == pytest.approx([3, 3, 3, 3, 2, 2])
    assert learner.model.classifier.state["counts"].tolist() == [7] * 6


@pytest.mark.parametrize(("method", "is_fitted"), [("cpg", False), ("nearest-mean", True)])
def test_images_that_trained_a_weight_never_calibrate(method, is_fitted):
    calibration = learned(
        tiny_config({"classifier": "gaussian", "train.epochs": 1}, f"{method}/digits")
    ).model.calibration
    calibration.fit()
    assert calibration.is_fitted == is_fitted


def test_the_threshold_holds_when_each_image_was_learned_three_times():
    _, calibration = calibrated("gaussian", [drawn(range(CLASSES), 20, 1)], copies=3)
    assert 0.03 < withheld(calibration, drawn(range(CLASSES), 400, 5)[0]) < 0.07


def test_an_image_is_held_out_and_scored_with_all_its_copies():
    for file in list(Path(write_digits("photos", NAMES[:6])).glob("train/*/*.png")):
        for copy in "ab":
            shutil.copy(file, file.with_stem(file.stem + copy))
    config = load_config("linear-probe/custom", ON_FOLDERS | {"data.source": "photos", "data.tasks": 1})
    learner, scored = learner_for(config), []
    with_task = learner.model.calibration.with_task
    learner.model.calibration.with_task = lambda sums, held_out: scored.append(held_out) or with_task(sums, held_out)
    learner.run()
    (task,), twins = learner.scenario.tasks, learner.scenario.table.twins
    assert len(set(twins[learner._in_steps(task).rows["train"]])) == 6 * 4
    assert scored[0].copies.tolist() == [3] * 6
