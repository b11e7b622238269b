"""Writes a model's folder."""

import json
import shutil
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from cl_core.methods.contract import Replaying
from cl_core.models.loading import backbone_files, backbone_fingerprint
from cl_core.models.settings import BackboneSettings
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import Learner
from orchestration.config.schema import nest
from orchestration.model.card import model_card
from orchestration.model.exported import BACKBONE, ExportedModel
from orchestration.model.integrity import CARD, DESCRIPTION, FORMAT, LEARNING, REMEDY, STATE, checksums, read_model
from orchestration.model.learned_images import LearnedImages
from orchestration.model.mlflow_files import mlflow_files
from orchestration.model.paths import has_local_backbone, without_paths
from orchestration.model.predictor import in_batches
from orchestration.storage.folder import Folder
from orchestration.storage.provenance import versions

_MEMORY = "method.kept.memory."


def describe_model(learner: Learner, precision: str | None) -> dict[str, Any]:
    """`precision` is the one that it was trained in, or None if its run did not record that.

    Writing the model moves `learned_images` into a file, and leaves their checksum in their place.
    """
    experiment, scenario, model = learner.experiment, learner.scenario, learner.model
    mean, std = model.mean_and_std
    preprocessing = {"size": model.backbone.image_size, "mean": mean, "std": std, **dict(experiment.images)}
    images = LearnedImages().including(scenario, np.concatenate([task.rows["train"] for task in scenario.tasks]))
    accuracies = learner.progress.scores()["test"].accuracy_matrix[-1]
    tasks = [{"name": task.name, "classes": [task.classes.start, task.classes.stop]} for task in scenario.tasks]
    for listed, task in zip(tasks, scenario.tasks, strict=True):
        listed |= {} if task.present is None else {"taught": list(task.present)}
    untested = len(tasks) - len(accuracies)
    tests = [
        _without_repeats(learner, task.rows["test"], accuracy, images)
        for task, accuracy in zip(scenario.tasks[untested:], accuracies, strict=True)
    ]
    return {
        "config": nest({key: value for key, value in experiment.in_effect().items() if key != "method.adapted_from"}),
        "backbone_fingerprint": backbone_fingerprint(experiment.backbone),
        "preprocessing": preprocessing | {"pixel_ranges": scenario.table.pixel_ranges},
        "precision": precision,
        "class_names": scenario.class_names,
        "class_texts": scenario.class_texts,
        "trains": bool(learner.progress.losses) or bool(getattr(experiment.method, "adapted_from", "")),
        "planned_tasks": model.task_count,
        "tasks": [task | test for task, test in zip(tasks, [{"test_accuracy": None}] * untested + tests, strict=True)],
        "learned_images": images.including(scenario, scenario.learned_last()),
        "knows_all_its_images": True,
    }


def write_model(folder: Folder, model: ContinualModel, description: dict[str, Any]) -> None:
    _write(folder, *_serialised(model, description))


def write_successor(
    folder: Folder, model: ContinualModel, exported: ExportedModel, changes: dict[str, Any]
) -> dict[str, Any]:
    """Write a model that was made from an exported one, and return its description."""
    description, states = _serialised(model, exported.description | changes)
    return _write(folder, description | _backbone_included(folder, exported, asked=False), states)


def write_copy(folder: Folder, exported: ExportedModel, *, standalone: bool, with_learning: bool) -> dict[str, Any]:
    """Write the same model as this release stores it, and return its description."""
    if exported.description["format"] < FORMAT:
        description = exported.description | {"learned_images": LearnedImages()}
        description, states = _serialised(exported.as_stored(), description)
        states = states if with_learning else {STATE: states[STATE]}
    else:
        wanted = (STATE, LEARNING) if with_learning and exported.folder.has(LEARNING) else (STATE,)
        description, states = read_model(exported.folder, REMEDY, wanted)
    if LEARNING not in states:
        folder.delete(LEARNING)
    return _write(folder, description | _backbone_included(folder, exported, asked=standalone), states)


def amend(folder: Folder, changes: dict[str, Any], weights_from: ExportedModel | None) -> dict[str, Any]:
    """Change a draft's description, and return it. It goes on knowing the images that its weights came from."""
    exported = ExportedModel(folder.path)
    description, states = read_model(folder, REMEDY, (STATE, LEARNING))
    if weights_from:
        images = exported.learned_images().after(weights_from.learned_images())
        arrays = {name: torch.from_numpy(array) for name, array in images.arrays().items()}
        states[LEARNING] = _as_file(safetensors.torch.load(states[LEARNING]) | arrays)
        description["learned_images"] = images.checksum()
    return _write(folder, description | changes | _backbone_included(folder, exported, asked=False), states)


def recorded_update(exported: ExportedModel, **update: Any) -> dict[str, Any]:
    """The changes to a description that every update makes. Accuracies of earlier tasks no longer hold."""
    return {
        "tasks": [
            {key: task[key] for key in ("name", "classes", "taught") if key in task} | {"test_accuracy": None}
            for task in exported.description["tasks"]
        ],
        "updates": [*exported.description.get("updates", []), {"date": date.today().isoformat(), **update}],
    }


def _without_repeats(
    learner: Learner, rows: np.ndarray, accuracy: float | None, images: LearnedImages
) -> dict[str, Any]:
    """A task's test figures without the test images that are training images too."""
    model, right = learner.model, round((accuracy or 0) * len(rows) / 100)
    if len(repeats := rows[images.has(learner.scenario, rows)]):
        with model.between_steps("card"):
            for batch in in_batches(model, learner.scenario, repeats):
                right -= int((model.scores(batch).argmax(1) == batch.labels).sum())
    count = len(rows) - len(repeats)
    return {
        "test_accuracy": 100 * min(max(right, 0), count) / count if count else None,
        "test_images": count,
        "repeated_images": len(repeats),
    }


def _serialised(model: ContinualModel, description: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The description as it is stored, and the two files of tensors."""
    model.calibration.fit()
    state, whole, images = model.prediction_state(), model.state_dict(), description["learned_images"]
    if isinstance(model.method, Replaying):
        state, whole = ({name: own[name] for name in own if not name.startswith(_MEMORY)} for own in (state, whole))
    learning = {name: value for name, value in whole.items() if name not in state}
    learning |= {name: torch.from_numpy(array) for name, array in images.arrays().items()}
    stored = {key: value for key, value in description.items() if key != "checksums"}
    stored |= {"calibrated": model.calibration.is_fitted, "learned_images": images.checksum()}
    return stored, {STATE: _as_file(state), LEARNING: _as_file(learning)}


def _as_file(tensors: dict[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save(tensors, {"format": str(FORMAT)})


def _write(folder: Folder, description: dict[str, Any], states: dict[str, bytes]) -> dict[str, Any]:
    config, standalone = description["config"], bool(description.get("standalone"))
    config = config | {group: without_paths(config[group]) for group in ["data", *["backbone"] * standalone]}
    description = description | {"format": FORMAT, "config": config, "versions": versions()}
    files = states | {CARD: model_card(description).encode()} | mlflow_files(with_wheel=standalone)
    for name, content in files.items():
        folder.write(name, content)
    # The checksum of a file that is left out stays, so that the file can be put back.
    left_out = {name: value for name, value in description.get("checksums", {}).items() if name == LEARNING}
    description["checksums"] = dict(sorted((left_out | checksums(description, files)).items()))
    folder.write_json(DESCRIPTION, description)
    return description


def _backbone_included(folder: Folder, exported: ExportedModel, *, asked: bool) -> dict[str, Any]:
    """Copy the backbone if that is asked for, or the model could name it only by a path. A standalone one stays so."""
    if not (asked or exported.description.get("standalone") or has_local_backbone(exported.description)):
        return {}
    return {"standalone": _copy_backbone(exported.config().backbone, Path((folder / BACKBONE).path))}


def _copy_backbone(settings: BackboneSettings, folder: Path) -> dict[str, Any]:
    found = backbone_files(settings)
    files = [*found.configs, *filter(None, [found.weights])]
    for file in files:
        folder.mkdir(exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    for file in found.configs:  # libraries note there where they loaded it from
        if (portable := without_paths(config := json.loads(file.read_bytes()))) != config:
            (folder / file.name).write_text(json.dumps(portable, indent=1))
    weights = found.weights and found.weights.name
    return {"name": found.registry_name, "weights": weights, "files": [file.name for file in files]}
