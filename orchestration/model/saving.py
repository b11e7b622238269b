"""Writes a model's folder."""

import shutil
from datetime import date
from pathlib import Path
from typing import Any

import safetensors.torch

from cl_core.models.loading import BackboneSettings, backbone_files, backbone_fingerprint
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import Learner
from orchestration.config.schema import nest
from orchestration.model.card import model_card
from orchestration.model.exported import BACKBONE, ExportedModel
from orchestration.model.integrity import CARD, DESCRIPTION, STATE, checksums
from orchestration.model.mlflow_files import mlflow_files
from orchestration.storage.folder import Folder
from orchestration.storage.provenance import versions
from orchestration.storage.record import FORMAT


def describe_model(learner: Learner, precision: str | None) -> dict[str, Any]:
    """`precision` is the one that it was trained in, which a run of release 0.1.0 did not record."""
    experiment, scenario, model = learner.experiment, learner.scenario, learner.model
    mean, std = model.mean_and_std
    accuracies = learner.progress.scores()["test"].accuracy_matrix[-1]
    untested = [None] * (len(scenario.tasks) - len(accuracies))
    return {
        "format": FORMAT,
        "config": nest(experiment.in_effect()),
        "backbone_fingerprint": backbone_fingerprint(experiment.backbone),
        "preprocessing": {"size": model.backbone.image_size, "mean": mean, "std": std, **dict(experiment.images)},
        "precision": precision,
        "class_names": scenario.class_names,
        "class_texts": scenario.class_texts,
        "trains": bool(learner.progress.losses),
        "planned_tasks": model.task_count,
        "tasks": [
            {"name": task.name, "classes": [task.classes.start, task.classes.stop], "test_accuracy": accuracy}
            for task, accuracy in zip(scenario.tasks, [*untested, *accuracies], strict=True)
        ],
        "versions": versions(),
    }


def write_model(folder: Folder, model: ContinualModel, description: dict[str, Any]) -> None:
    if not model.calibration.is_fitted:
        model.calibration.fit()
    description["calibrated"] = model.calibration.is_fitted
    description["calibration_samples"] = len(model.calibration.state.get("labels", ()))
    files = {
        STATE: safetensors.torch.save(model.state_dict(), {"format": str(FORMAT)}),
        CARD: model_card(description).encode(),
        **mlflow_files(),
    }
    for name, content in files.items():
        folder.write(name, content)
    description["checksums"] = checksums(description, files)
    folder.write_json(DESCRIPTION, description)


def write_successor(
    folder: Folder, model: ContinualModel, exported: ExportedModel, changes: dict[str, Any], *, standalone: bool = False
) -> dict[str, Any]:
    """Write a model that was made from an exported one, and return its description. A standalone one stays so."""
    description = exported.description | {"versions": versions()} | changes
    if standalone or description.get("standalone"):
        description["standalone"] = _copy_backbone(exported.config().backbone, Path((folder / BACKBONE).path))
    write_model(folder, model, description)
    return description


def recorded_update(exported: ExportedModel, **update: Any) -> dict[str, Any]:
    """The changes to a description that every update makes. Accuracies of earlier tasks no longer hold."""
    return {
        "tasks": [task | {"test_accuracy": None} for task in exported.description["tasks"]],
        "updates": [*exported.description.get("updates", []), {"date": date.today().isoformat(), **update}],
    }


def _copy_backbone(settings: BackboneSettings, folder: Path) -> dict[str, Any]:
    found = backbone_files(settings)
    files = [*found.configs, *filter(None, [found.weights])]
    for file in files:
        folder.mkdir(exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    weights = found.weights and found.weights.name
    return {"name": found.registry_name, "weights": weights, "files": [file.name for file in files]}
