"""Calibrates an exported model on labelled images that it has not learned."""

from typing import Any

import torch

from cl_core.data.held_out import distinct
from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario
from cl_core.errors import InputError
from orchestration.config.layers import Overrides
from orchestration.model.class_names import require_unambiguous, rows_of_images
from orchestration.model.exported import ExportedModel
from orchestration.model.predictor import in_batches
from orchestration.model.saving import recorded_update, write_successor
from orchestration.storage.folder import Folder

_FEWEST = 20
"""With fewer, not even the strangest of them marks the threshold of `--reject 0.05`."""


@torch.no_grad()
def write_calibrated(
    out: Folder, exported: ExportedModel, scenario: Scenario, overrides: Overrides, report: Report
) -> dict[str, Any]:
    learned, rows = exported.learned_images(), scenario.tasks[0].rows["test"]
    require_unambiguous(scenario.class_names, exported.description)
    labels = rows_of_images(scenario, exported.class_names, exported.rows)
    rows = rows[(labels[rows] >= 0) & ~learned.has(scenario, rows)]
    rows = rows[distinct(scenario.table.twins_of(rows))[0]]
    if len(rows) < _FEWEST:
        raise InputError(
            f"Calibrating takes {_FEWEST} different images that the model has not learned, of classes that it knows, "
            f"and there are {len(rows)}. A few hundred are better."
        )
    model = exported.restored(overrides)
    counts = model.calibration.state.get("counts", torch.zeros(0)).tolist()
    if not all(row < len(counts) and counts[row] for row in exported.rows):
        raise InputError(
            "The model cannot be calibrated, because it learned classes with calibration.samples=0 or with release "
            "0.1.0. Give `perennial learn` images of each of those first."
        )
    scores, features = list[torch.Tensor](), list[torch.Tensor]()
    for batch in in_batches(model, scenario, rows, "Calibrating", report):
        scores.append(model.classify(own := model.features(batch)).cpu())
        features.append(model.novelty_features(batch.images, own[:, None])[:, 0].cpu())
    model.calibration.calibrate_on(torch.cat(scores), torch.cat(features), torch.from_numpy(labels[rows]))
    updates = recorded_update(exported, calibrated_on=len(rows), calibrated_classes=len(set(labels[rows])))["updates"]
    return write_successor(out, model, exported, {"updates": updates, "learned_images": learned})
