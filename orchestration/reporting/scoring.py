"""Scores labelled images without their labels: by the model if it has not learned them, or else by cross-validation."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from cl_core.classifiers.cross_validation import can_be_scored, cross_validated, folds_of
from cl_core.classifiers.readout import Part, Readout
from cl_core.classifiers.settings import ReadoutSettings
from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario
from cl_core.training.model import ContinualModel
from orchestration.model.measuring import Answers, answers_of
from orchestration.model.predictor import Predictor, in_batches

MODEL, CROSS_VALIDATION = "model", "cross-validation"
_WIDEST_WITH_REGIONS = 1024


@dataclass(frozen=True)
class Scored:
    """Each array has a value per image."""

    source: str
    rows: np.ndarray
    """Of the image table."""
    answers: Answers

    def among(self, rows: np.ndarray) -> "Scored":
        chosen = np.isin(self.rows, rows)
        return Scored(self.source, self.rows[chosen], self.answers.only(chosen))


@torch.no_grad()
def scored_by_model(predictor: Predictor, scenario: Scenario, rows: np.ndarray, report: Report) -> Scored:
    """The answers of `evaluate`, for images of the model's classes."""
    answers = answers_of(predictor, replace(scenario, tasks=[replace(scenario.tasks[0], rows={"test": rows})]), report)
    return Scored(MODEL, rows, answers)


def rows_to_cross_validate(scenario: Scenario, rows: np.ndarray) -> np.ndarray:
    """Those that `scored_by_cross_validation` will give a score."""
    labels = scenario.labels[rows]
    return rows[can_be_scored(labels, folds_of(labels, scenario.table.twins_of(rows)))]


def scored_by_cross_validation(model: ContinualModel, scenario: Scenario, rows: np.ndarray, report: Report) -> Scored:
    """On the pretrained backbone, since weights that trained on a wrong label have learned to agree with it."""
    labels, names = scenario.labels[rows], np.array(scenario.class_names, object)
    features, parts = _pretrained_features(model, scenario, rows, report)
    logits = cross_validated(features, labels, folds_of(labels, scenario.table.twins_of(rows)), parts, report)
    total, (highest, best) = torch.cat([part.logsumexp(1) for part in logits.split(1024)]).double(), logits.max(1)
    answers = Answers(
        files=np.array([scenario.table.images.where(row) for row in rows.tolist()], object),
        truth=names[labels],
        is_known=np.ones(len(rows), bool),
        is_learned=np.zeros(len(rows), bool),
        labels=names[best.numpy()],
        probabilities=(highest - total).exp().numpy(),
        truth_probabilities=(logits[torch.arange(len(rows)), torch.from_numpy(labels)] - total).exp().numpy(),
        novelty=None,
    )
    return Scored(CROSS_VALIDATION, rows, answers).among(rows_to_cross_validate(scenario, rows))


@torch.no_grad()
def _pretrained_features(
    model: ContinualModel, scenario: Scenario, rows: np.ndarray, report: Report
) -> tuple[torch.Tensor, tuple[Part, ...]]:
    """What `frozen` reads, in half precision, with its parts."""
    backbone, features, done = model.pretrained(), torch.empty(0), 0
    readout = Readout(ReadoutSettings(blocks=3, regions=backbone.width <= _WIDEST_WITH_REGIONS), backbone)
    with backbone.caching():
        for batch in in_batches(model, scenario, rows, "Computing features", report):
            with readout.recording(backbone) as regions:
                joined = readout.joined(backbone(batch.images), regions)
            if not done:
                features = torch.empty(len(rows), joined.shape[1], dtype=torch.float16)
            features[done : done + len(batch)] = joined.cpu()
            done += len(batch)
    return features, readout.parts
