"""Measures a quantised ONNX file against the float one, on labelled images."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime

from cl_core.data.loader import Request
from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario
from cl_core.data.sources import open_for_model
from cl_core.data.survey import at_pixel_ranges
from cl_core.data.update import build_evaluation
from cl_core.errors import InputError
from cl_core.seeding import random_for
from cl_core.training.model import ContinualModel
from orchestration.config.reading import reading_settings
from orchestration.model.class_names import rows_of_images
from orchestration.model.exported import ExportedModel

_MOST_IMAGES = 1000


@dataclass(frozen=True)
class CheckImages:
    scenario: Scenario
    rows: np.ndarray
    labels: np.ndarray
    """As places in the model's `class_names`."""
    are_learned: bool
    """Learned images are used only where there is no other, since a model is surer of them."""

    @classmethod
    def choose(cls, exported: ExportedModel, data: str, report: Report) -> Self:
        """Of the images that `evaluate` reads, those of the model's classes."""
        settings, _ = reading_settings(data, {"data.unreadable": "skip"}, "an export")
        table = at_pixel_ranges(open_for_model(settings, exported.pixel_ranges, report), exported.pixel_ranges)
        scenario, names = build_evaluation(table, settings), exported.class_names
        labels = rows_of_images(scenario, names, list(range(len(names))))
        rows = scenario.tasks[0].rows["test"]
        if not len(rows := rows[labels[rows] >= 0]):
            raise InputError(f"{data} has no image of a class that the model knows. Name other images after --data.")
        unseen = rows[~exported.learned_images().has(scenario, rows)]
        rows = random_for("int8").permutation(unseen if len(unseen) else rows)[:_MOST_IMAGES]
        return cls(scenario, rows, labels[rows], not len(unseen))


@dataclass(frozen=True)
class Agreement:
    """Shares are in percent, and pairs are (float, int8)."""

    images: CheckImages
    same_label: float
    accuracies: tuple[float, float]
    speed_up: float
    novelty_shift: float
    """Rounding makes images look a little stranger, by this much on average."""


def measure_agreement(
    files: tuple[Path, Path], model: ContinualModel, images: CheckImages, report: Report
) -> Agreement:
    """Both files take each image alone and in turn, so that the machine's load slows them alike."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(file, options) for file in files]
    labels, seconds, novelties = np.zeros((3, len(files), len(images.rows)))
    for number, batch in enumerate(model.reader(images.scenario).read(Request((row,)) for row in images.rows.tolist())):
        report("Comparing int8 with float32", number, len(images.rows))
        for which, session in enumerate(sessions):
            start = time.perf_counter()
            probabilities, *novelty = session.run(None, {"images": batch.images.contiguous().numpy()})
            seconds[which, number] = time.perf_counter() - start
            labels[which, number], novelties[which, number] = (
                probabilities.argmax(),
                novelty[0].item() if novelty else 0,
            )
    (before, after), (slow, fast) = 100 * (labels == images.labels).mean(1), np.median(seconds, axis=1)
    same = 100 * float(np.mean(labels[0] == labels[1]))
    return Agreement(images, same, (before, after), slow / fast, float(np.mean(novelties[1] - novelties[0])))
