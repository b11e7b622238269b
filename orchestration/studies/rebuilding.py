"""Rebuilds a run's damaged or missing files from its newest checkpoint."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from cl_core.data.scenario import Scenario
from cl_core.errors import InputError
from cl_core.models.loading import backbone_change
from cl_core.training.sequence import Learner
from cl_core.training.state import Snapshot
from orchestration.config.yaml_text import parse_yaml, to_yaml
from orchestration.launch.artifacts import write_final_model, write_task, write_task_scores
from orchestration.model.integrity import read_model
from orchestration.storage.checkpoints import Checkpoints
from orchestration.storage.documents import Damaged, damage_in, read_document, read_file
from orchestration.storage.folder import Folder
from orchestration.storage.generated import keep_copies
from orchestration.storage.record import (
    CONFIG,
    EXPORTED_MODEL,
    MODEL,
    PROGRESS,
    RECORD,
    RESULTS,
    TASK_METRICS,
    TASK_WEIGHTS,
    RunState,
    Versioned,
    read_progress,
    read_task_metrics,
    task_folder,
)
from orchestration.studies.scenarios import Scenarios
from orchestration.studies.trial import CheckedTrial


def rebuild(run: CheckedTrial, scenarios: Scenarios, warn: Callable[[str], None]) -> None:
    """Rebuild what is damaged, and say so. Damaged results are only removed, since the run's job writes them again."""
    folder, state = run.folder, RunState.of(run.folder)
    recorded = read_document(folder, RECORD, Versioned)["config"]
    if not folder.has(CONFIG) or folder.read(CONFIG) != to_yaml(recorded):
        keep_copies(folder, [CONFIG] if _has_other_settings(folder, recorded) else [], warn)
        folder.write(CONFIG, to_yaml(recorded))
    if state.name == "damaged":
        warn(f"{folder / RESULTS} is damaged, so the run is finished again from its newest checkpoint.")
        folder.delete(RESULTS)
    finished = state.task if state.results else 0
    left_to_job = state.task and not finished and not state.step  # it writes the files of a task that has just ended
    tasks = range(1, state.task if left_to_job else state.task + 1)
    scores = {task: damage for task in tasks if (damage := damage_in(read_task_metrics, folder, task))}
    if left_to_job and damage_in(read_task_metrics, folder, state.task):
        task_folder(folder, state.task).delete(TASK_METRICS)
    progress = damage_in(read_progress, folder) if finished or folder.has(PROGRESS) else None
    final = _damaged_final_files(run, finished) if finished else []
    if not (found := [*filter(None, [progress]), *scores.values(), *final]):
        return
    what = "; ".join(f"{damage.file} {damage.problem}" for damage in found)
    snapshot = Checkpoints(folder).load(lambda _: None)
    if snapshot is None or snapshot.progress.task < finished:
        if finished:
            warn(f"{what}, and so is the last checkpoint. Restore them, or delete {folder / RESULTS} to train again.")
        elif progress:
            folder.delete(PROGRESS)
        return
    # Readers know the losses of release 0.1.0 by their having no `steps`.
    stored = {key: value for key, value in asdict(snapshot.progress).items() if key != "steps" or value}
    folder.write_json(PROGRESS, stored)
    for task in scores.keys() & range(snapshot.progress.task + 1):
        write_task_scores(folder, snapshot.progress, task, {})
    if final or finished in scores:
        _write_final_files(run, scenarios.of(run.config), snapshot)
    warn(f"{what}. Rebuilt from the newest checkpoint.")


def _has_other_settings(folder: Folder, recorded: dict[str, Any]) -> bool:
    """Whether `config.yaml` was edited, as for another run, and not just damaged."""
    try:
        found = parse_yaml(folder.read(CONFIG), CONFIG)
    except (FileNotFoundError, InputError):
        return False
    return isinstance(found, dict) and found != parse_yaml(to_yaml(recorded), CONFIG)


def _damaged_final_files(run: CheckedTrial, last_task: int) -> list[Damaged]:
    found = [
        damage_in(read_model, run.folder / EXPORTED_MODEL, ""),
        damage_in(read_file, run.folder, MODEL),
        damage_in(read_file, task_folder(run.folder, last_task), TASK_WEIGHTS),
    ]
    return [damage for damage in found if damage]


def _write_final_files(run: CheckedTrial, scenario: Scenario, snapshot: Snapshot) -> None:
    config, normalizes = run.config, run.config.images.normalize == "backbone"
    if other := backbone_change(config.backbone, run.record.fingerprints.backbone, normalizes=normalizes):
        raise InputError(f"The model of {run.folder} cannot be rebuilt, since it was trained on {other}.")
    learner = Learner(config, scenario, torch.device("cpu"), trained_in=run.record.precision or "float32")
    learner.restore(snapshot)
    write_task(run.folder, config, learner)
    learner.learn_test_images()
    write_final_model(run.folder, learner, run.record.precision)
