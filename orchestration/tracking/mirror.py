"""Brings one MLflow run up to date with one folder. Logging live and catching up are the same call."""

import os
import re
import time
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from cl_core.errors import InputError
from orchestration.config.layers import flatten
from orchestration.storage import upgrade
from orchestration.storage.folder import Folder
from orchestration.storage.record import (
    CONFIG,
    EXPORTED_MODEL,
    LEARNING_STATE,
    MODEL,
    PROGRESS,
    RECORD,
    RESULTS,
    TASK_METRICS,
    TASK_WEIGHTS,
    read_progress,
    read_task_metrics,
    task_folder,
)
from orchestration.tracking.artifacts import Artifacts
from orchestration.tracking.failures import Failures
from orchestration.tracking.relocation import FOLDER_TAG

STATE = "perennial.state"
_ID, _TASKS_SENT, _MODEL_SENT = "perennial.id", "perennial.tasks_sent", "perennial.model_sent"
_PARENT = "mlflow.parentRunId"
Point = tuple[str, int, float]
"""Key, step and value."""


def runs_of(client: Any, experiment: str, folder: Folder, record_id: str) -> list[Any]:
    """The folder's MLflow runs, deleted ones included."""
    from mlflow.entities import ViewType

    # A run is found by a tag, so no kill can fall between creating it and noting its id.
    found = client.search_runs([experiment], f"tags.`{_ID}` = '{record_id}'", ViewType.ALL)
    place = str(folder.local or folder)
    return [run for run in found if not _is_another_copy(run.data.tags.get(FOLDER_TAG, place), folder)]


def open_mirror(
    client: Any, experiment: str, name: str, folder: Folder, record: dict[str, Any], parent: str | None
) -> "Mirror | None":
    """Find or create the folder's MLflow run. Return None for a trial that the user deleted from its sweep."""
    found, place = runs_of(client, experiment, folder, record["id"]), str(folder.local or folder)
    found.sort(key=lambda run: run.data.tags.get(FOLDER_TAG) != place)
    run = next((run for run in found if run.info.lifecycle_stage == "active"), None)
    if run is None:
        if parent and any(deleted.data.tags.get(_PARENT) == parent for deleted in found):
            return None
        tags = {
            _ID: record["id"],
            FOLDER_TAG: place,
            _PARENT: parent,
            "mlflow.source.git.commit": record["git_commit"],
            "mlflow.source.name": "perennial",
            **{f"version.{package}": version for package, version in record["versions"].items()},
        }
        run = client.create_run(experiment, tags={key: value for key, value in tags.items() if value}, run_name=name)
    mirror = Mirror(client, run, folder, record["config"])
    mirror.set_tag(FOLDER_TAG, place)
    if parent:
        mirror.set_tag(_PARENT, parent)
    return mirror


class Mirror:
    def __init__(self, client: Any, run: Any, folder: Folder, config: dict[str, Any]) -> None:
        self.client, self.folder, self.artifacts = client, folder, Artifacts(client, run)
        self.id: str = run.info.run_id
        self._status: str = run.info.status
        self._tags: dict[str, str] = dict(run.data.tags)
        self._unsent_params = {key: str(value)[:6000] for key, value in flatten(config).items() if not run.data.params}
        self._last_step: dict[str, int] = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._loss_keys: dict[str, str] = {}
        self._tasks_with_metrics = self._tasks_with_artifacts = 0
        self._config_sent = False
        self._sends_statistics = config.get("track_statistics", False)

    def send_params(self) -> None:
        from mlflow.entities import Param

        if self._unsent_params:
            self.client.log_batch(self.id, params=[Param(_key(k), v) for k, v in self._unsent_params.items()])
            self._unsent_params = {}

    def send_metrics(self, failures: Failures) -> None:
        """Send the losses and each task's metrics. Only checkpointed steps are sent, so resuming repeats none."""
        with failures.sending(f"the losses in {self.folder / PROGRESS}"):
            losses = read_progress(self.folder)["losses"] if self.folder.has(PROGRESS) else {}
            for part, curve in loss_curves(losses).items():
                key = self._loss_key(part, first_step=curve[0][0])
                self._send_points([(key, step, value) for step, value in curve])
        before = len(failures)
        for number, task in self._finished_tasks(after=self._tasks_with_metrics):
            with failures.sending(f"the metrics in {task / TASK_METRICS}"):
                metrics = read_task_metrics(self.folder, number)
                self._send_points([(_key(key), number, value) for key, value in metrics.items()])
            if len(failures) == before:
                self._tasks_with_metrics = number
            elif not failures[-1].in_run_folder:  # sending a later task would hide this gap from the next sync
                break

    def send_artifacts(self, failures: Failures) -> None:
        """Send the config, each finished task's files and the final model. Tags record which have arrived."""
        self._config_sent = self._config_sent or self.artifacts.send(self.folder, [CONFIG], "", failures)
        for number, task in self._finished_tasks(after=self._tasks_with_artifacts):
            is_new = number > int(self._tags.get(_TASKS_SENT, 0))
            arrived = self.artifacts.send(
                task, self._task_files(task), "/".join(task.parts[-2:]), failures, again=is_new
            )
            if arrived and number == self._tasks_with_artifacts + 1:
                if is_new:
                    self.set_tag(_TASKS_SENT, number)
                self._tasks_with_artifacts = number
        if self.folder.has(RESULTS):
            is_new, model = _MODEL_SENT not in self._tags, self.folder / EXPORTED_MODEL
            arrived = self.artifacts.send(self.folder, [MODEL, RESULTS], "", failures, again=is_new)
            names = [name for name in model.names() if name != LEARNING_STATE or self._sends_statistics]
            if self.artifacts.send(model, names, EXPORTED_MODEL, failures, again=is_new) and arrived:
                self.set_tag(_MODEL_SENT, True)

    def set_tag(self, key: str, value: object) -> None:
        if self._tags.get(key := _key(key)) != str(value):
            self.client.set_tag(self.id, key, str(value))
            self._tags[key] = str(value)

    def set_status(self, status: str) -> None:
        if status != self._status:
            if status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(self.id, status)
            else:
                self.client.set_terminated(self.id, status)
            self._status = status

    def _task_files(self, task: Folder) -> list[str]:
        """Tensors other than the weights are statistics of training images, such as CPG's covariances."""
        names = [name for name in task.names() if not name.startswith(".")]
        return [n for n in names if n == TASK_WEIGHTS or not n.endswith(".safetensors") or self._sends_statistics]

    def _finished_tasks(self, after: int) -> Iterator[tuple[int, Folder]]:
        tasks = ((number, task_folder(self.folder, number)) for number in count(after + 1))
        return takewhile(lambda task: task[1].has(TASK_METRICS), tasks)

    def _loss_key(self, part: str, first_step: int) -> str:
        if part not in self._loss_keys:
            key = _key(f"loss/{part}")
            logged = self.client.get_metric_history(self.id, key) if first_step > 1 and key in self._last_step else []
            self._loss_keys[part] = _key(upgrade.mlflow_loss_key(part, first_step, [point.step for point in logged]))
        return self._loss_keys[part]

    def _send_points(self, points: list[Point]) -> None:
        """Send the points past each key's last step. They must be in order of step."""
        from mlflow.entities import Metric

        new, now = [point for point in points if point[1] > self._last_step.get(point[0], -1)], int(time.time() * 1000)
        if new:
            self.client.log_batch(
                self.id, [Metric(key, value, now, step) for key, step, value in new], synchronous=True
            )
            self._last_step |= {key: step for key, step, _ in new}


def loss_curves(losses: dict[str, list[float | None]]) -> dict[str, list[tuple[int, float]]]:
    """Return each loss part's (step, value) pairs, counting steps from 1 across tasks."""
    curves = {
        part: [(step, value) for step, value in enumerate(values, start=1) if value is not None]
        for part, values in losses.items()
    }
    return {part: curve for part, curve in curves.items() if curve}


def _key(name: str) -> str:
    """Replace the characters that MLflow refuses in a key, since one such key fails its whole batch."""
    return re.sub(r"[^/\w.\- :]", "_", name)[:250]


def _is_another_copy(place: str, folder: Folder) -> bool:
    """Whether the run is still at `place` too, so that `folder` is a copy of it, not the same folder moved."""
    if folder.local is None or "://" in place or not os.access(f"{place}/{RECORD}", os.R_OK):
        return False
    return not folder.local.samefile(place) and _run_id(Folder(place)) == _run_id(folder)


def _run_id(folder: Folder) -> str | None:
    try:
        return folder.read_json(RECORD)["id"]
    except (InputError, ValueError):  # another folder's damage must not stop this run's tracking
        return None
