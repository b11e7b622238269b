"""Measures a model on labelled images, alone or against an earlier one."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario
from cl_core.data.survey import at_pixel_ranges
from cl_core.metrics import calibration_error, reliability
from orchestration.model.class_names import known_as, require_unambiguous
from orchestration.model.learned_images import LearnedImages
from orchestration.model.predictor import Predictor, in_batches

_MOST_LISTED = 20


@dataclass(frozen=True)
class Answers:
    """A model's answers. Each array has a value per image, and classes are names."""

    files: np.ndarray
    truth: np.ndarray
    is_known: np.ndarray
    is_learned: np.ndarray
    """Whether it is one of the model's training images."""
    labels: np.ndarray
    probabilities: np.ndarray
    truth_probabilities: np.ndarray
    """Of the class that the data gives, and 0 where the model lacks it."""
    novelty: np.ndarray | None

    @property
    def is_right(self) -> np.ndarray:
        return self.labels == self.truth

    def only(self, chosen: np.ndarray) -> "Answers":
        return replace(self, **{name: values[chosen] for name, values in vars(self).items() if values is not None})


def answers_of(predictor: Predictor, scenario: Scenario, report: Report) -> Answers:
    require_unambiguous(scenario.class_names, predictor.description)
    scenario = replace(scenario, table=at_pixel_ranges(scenario.table, predictor.pixel_ranges))
    rows = scenario.tasks[0].rows["test"]
    names = known_as(scenario.class_names, predictor.class_names)
    place = {name: at for at, name in enumerate(predictor.class_names)}
    places = np.array([place.get(name, -1) for name in names])
    is_known = places[scenario.labels[rows]] >= 0
    labels, probabilities, of_truth, novelty = list[int](), list[float](), list[float](), list[float]()
    for batch in in_batches(predictor.model, scenario, rows, "Evaluating", report):
        found = predictor.assess(batch.images)
        labels += found.scores.argmax(1).tolist()
        probabilities += found.probabilities.amax(1).tolist()
        of_truth += found.probabilities[range(len(batch)), places[batch.labels.tolist()].tolist()].tolist()
        novelty += [] if found.novelty is None else found.novelty.tolist()
    return Answers(
        np.array([scenario.table.images.where(row) for row in rows.tolist()], object),
        np.array(names, object)[scenario.labels[rows]],
        is_known,
        LearnedImages.of_model(predictor.folder, predictor.description).has(scenario, rows),
        np.array(predictor.class_names, object)[labels],
        np.array(probabilities),
        np.array(of_truth) * is_known,
        np.array(novelty) if novelty else None,
    )


def figures(answers: Answers) -> dict[str, Any]:
    """Accuracies are in percent, and None without an image. Only `unknown` counts the classes that the model lacks."""
    known, right = answers.is_known, answers.is_right
    truth, labels, chances = answers.truth, answers.labels, answers.probabilities
    wrong = np.flatnonzero(known & ~right)
    confusions = Counter(zip(truth[wrong], labels[wrong], strict=True)).most_common(_MOST_LISTED)
    surest = wrong[np.argsort(-chances[wrong], kind="stable")[:_MOST_LISTED]]
    images, hits, given = Counter(truth[known]), Counter(truth[right]), Counter(labels[known])
    return {
        "accuracy": _percent(right[known]),
        "images": int(known.sum()),
        "classes": {
            name: {
                "images": count,
                "accuracy": 100 * hits[name] / count,
                "precision": 100 * hits[name] / given[name] if given[name] else None,
            }
            for name, count in sorted(images.items())
        },
        "confusions": [{"class": name, "label": label, "images": count} for (name, label), count in confusions],
        "worst_errors": [
            {"path": answers.files[i], "class": truth[i], "label": labels[i], "probability": float(chances[i])}
            for i in surest
        ],
        "calibration": {
            "calibrated": answers.novelty is not None,
            "expected_calibration_error": calibration_error(chances[known], right[known]) if known.any() else None,
            "bins": reliability(chances[known], right[known]),
        },
        "unknown": _unknown(answers),
    }


def on_training_images(answers: Answers) -> dict[str, Any]:
    return {"images": len(answers.truth), "accuracy": _percent(answers.is_right)}


def rejections(answers: Answers, share: float, threshold: float) -> dict[str, Any]:
    """In percent: the images that `--reject` withholds, and the accuracy on the known classes' others."""
    assert answers.novelty is not None
    withheld, known = answers.novelty > threshold, answers.is_known
    return {
        "share": share,
        "known_withheld": _percent(withheld[known]),
        "unknown_withheld": _percent(withheld[~known]),
        "accuracy_of_the_rest": _percent(answers.is_right[known & ~withheld]),
    }


def comparison(now: Answers, earlier: Answers) -> dict[str, Any]:
    """What changed, on images that neither model has learned, of classes that both know."""
    shared = now.is_known & earlier.is_known
    both = shared & ~now.is_learned & ~earlier.is_learned
    gained, lost = both & now.is_right & ~earlier.is_right, both & ~now.is_right & earlier.is_right

    def change(chosen: np.ndarray) -> dict[str, Any]:
        return {
            "images": int(chosen.sum()),
            "accuracy_before": _percent(earlier.is_right[chosen]),
            "accuracy_now": _percent(now.is_right[chosen]),
            "gained": int(gained[chosen].sum()),
            "lost": int(lost[chosen].sum()),
        }

    return change(both) | {
        "classes": {name: change(now.truth == name) for name in sorted(set(now.truth[both]))},
        "added": sorted(set(now.truth[now.is_known & ~shared])),
        "removed": sorted(set(earlier.truth[earlier.is_known & ~shared])),
        "lost_files": now.files[lost].tolist(),
    }


def _unknown(answers: Answers) -> dict[str, Any]:
    from sklearn.metrics import roc_auc_score

    strange, by_class = ~answers.is_known, {}
    for name in sorted(set(answers.truth[strange])):
        given = Counter(answers.labels[answers.truth == name])
        by_class[name] = {"images": given.total(), "commonest_label": given.most_common(1)[0][0]}
    separable = answers.novelty is not None and strange.any() and not strange.all()
    auroc = float(roc_auc_score(strange, answers.novelty)) if separable else None
    return {"images": int(strange.sum()), "classes": by_class, "novelty_auroc": auroc}


def _percent(outcomes: np.ndarray) -> float | None:
    return 100 * float(outcomes.mean()) if len(outcomes) else None
