"""Decides which scores a model's report may show, and ranks the labels that look wrong."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario, Task
from cl_core.data.settings import DataSettings
from cl_core.data.splitting import splits_in_use, training_on_validation
from cl_core.data.survey import at_pixel_ranges
from cl_core.data.table import SPARE, ImageTable
from cl_core.data.text import counted, some
from cl_core.data.update import build_evaluation
from cl_core.errors import InputError
from orchestration.model.class_names import known_as
from orchestration.model.integrity import LEARNING
from orchestration.model.learned_images import LearnedImages
from orchestration.model.predictor import Predictor
from orchestration.reporting.scoring import Scored, rows_to_cross_validate, scored_by_cross_validation, scored_by_model

_ENOUGH_PER_CLASS = 5
"""With fewer new images than this, the model's own figures say little, and the cross-validated ones join them."""


class Disagreement(NamedTuple):
    """An image whose scores prefer another class to its label."""

    row: int
    path: str
    label: str
    preferred: str
    probability: float
    label_probability: float
    source: str


@dataclass(frozen=True)
class Examination:
    table: ImageTable
    measured: list[Scored]
    """The scores whose figures are shown."""
    checked: list[Scored]
    """Each image once, with scores that never saw its label."""
    notes: list[str]

    def suspects(self) -> list[Disagreement]:
        """By the odds against their label. Two classes that look alike give low odds, and a wrong label high ones."""
        found = [each for scored in self.checked for each in disagreements(scored)]
        return sorted(found, key=lambda each: each.label_probability / each.probability)


def disagreements(scored: Scored) -> list[Disagreement]:
    answers = scored.answers
    columns = (
        scored.rows,
        answers.files,
        answers.truth,
        answers.labels,
        answers.probabilities,
        answers.truth_probabilities,
    )
    wrong = zip(*(column[~answers.is_right].tolist() for column in columns), strict=True)
    return [Disagreement._make((*values, scored.source)) for values in wrong]


def examine(predictor: Predictor, table: ImageTable, settings: DataSettings, report: Report) -> Examination:
    tested = build_evaluation(table, settings).tasks[0].rows["test"]
    scenario = _all_images(at_pixel_ranges(table, predictor.pixel_ranges), settings, predictor.class_names)
    rows = scenario.tasks[0].rows["test"]
    learned = rows[LearnedImages.of_model(predictor.folder, predictor.description).has(scenario, rows)]
    known = rows[np.isin(scenario.class_names, predictor.class_names)[scenario.labels[rows]]]
    new, scorable = np.setdiff1d(known, learned), rows_to_cross_validate(scenario, rows)
    tells_learned = bool(predictor.description.get("knows_all_its_images")) and predictor.folder.has(LEARNING)

    for_figures, by_model = np.intersect1d(new, tested), new if tells_learned else new[:0]
    if not predictor.calibrated and len(by_model) < len(rows):  # its odds could not be ranked among calibrated ones
        by_model = np.setdiff1d(by_model, scorable)
    by_folds = np.setdiff1d(scorable, by_model)
    if not len(asked := np.union1d(for_figures, by_model)) and not len(by_folds):
        raise InputError(
            f"No image of {settings.source} can be scored: none is both new to the model and of a class that it knows, "
            "and cross-validation takes two classes with two different images each. Name more images after --data."
        )

    own = [scored_by_model(predictor, scenario, asked, report)] if len(asked) else []
    folds = [scored_by_cross_validation(predictor.model, scenario, rows, report)] if len(by_folds) else []
    measured = [scored.among(for_figures) for scored in own if len(for_figures)]
    if not tells_learned or len(for_figures) < _ENOUGH_PER_CLASS * len(scenario.class_names):
        measured += folds
    checked = [scored.among(by_model) for scored in own] + [scored.among(by_folds) for scored in folds]
    notes = _notes(scenario, np.setdiff1d(rows, known), np.setdiff1d(rows, np.union1d(by_model, by_folds)))
    if not tells_learned:
        notes.append(
            f"This model cannot tell which images it has learned, which takes a complete {LEARNING}. "
            "If any are among these, its own figures are too high."
        )
    elif left_out := len(np.intersect1d(learned, tested)):
        notes.append(f"The model's own accuracy leaves out {counted(left_out, 'image')} that it has learned.")
    return Examination(scenario.table, measured or own, [scored for scored in checked if len(scored.rows)], notes)


def _all_images(table: ImageTable, settings: DataSettings, known_names: list[str]) -> Scenario:
    """One task whose `test` rows are the images of every split, with the classes in the model's spelling."""
    rows = np.flatnonzero(splits_in_use(training_on_validation(table), settings) != SPARE)
    spelled = np.array(known_as(list(table.class_names), known_names), object)
    names, labels = sorted(set(spelled[table.labels[rows]])), np.full(len(table.labels), -1)
    place = {name: at for at, name in enumerate(names)}
    labels[rows] = [place[name] for name in spelled[table.labels[rows]]]
    return Scenario(table, [Task(0, range(len(names)), {"test": rows})], labels, names, names)


def _notes(scenario: Scenario, unknown: np.ndarray, unchecked: np.ndarray) -> list[str]:
    def of_classes(rows: np.ndarray) -> str:
        names = [scenario.class_names[label] for label in np.unique(scenario.labels[rows])]
        return f"{counted(len(rows), 'image')} of {some(names)}"

    reasons = {
        "The model's own accuracy leaves out classes that it does not know": unknown,
        "Some labels are not checked, since there are too few images to compare with": unchecked,
    }
    return [f"{reason}: {of_classes(rows)}." for reason, rows in reasons.items() if len(rows)]
