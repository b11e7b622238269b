"""Brings one MLflow run up to date with one folder. Logging live and catching up are the same call."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestration.config.layers import flatten
from orchestration.storage.folder import Folder
from orchestration.storage.record import CONFIG, KEPT_MODEL, MODEL, PROGRESS, RESULTS, TASK_METRICS, task_folder

_ID, _TASKS_SENT, STATE = "perennial.id", "perennial.tasks_sent", "perennial.state"
Point = tuple[str, int, float]
"""Key, step and value."""


class Mirror:
    def __init__(
        self, client: Any, experiment: str, name: str, folder: Folder, record: dict[str, Any], parent: str | None
    ) -> None:
        from mlflow.entities import Param

        self.client, self.folder = client, folder
        # The run is found by a tag, so no kill can fall between creating it and noting its id.
        found = client.search_runs([experiment], f"tags.`{_ID}` = '{record['id']}'", max_results=1)
        tags = {
            _ID: record["id"],
            "perennial.folder": str(folder.local or folder),
            "mlflow.parentRunId": parent,
            "mlflow.source.git.commit": record["git_commit"],
            "mlflow.source.name": "perennial",
            **{f"version.{package}": version for package, version in record["versions"].items()},
        }
        tags = {key: value for key, value in tags.items() if value}
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=name)
        self.id: str = run.info.run_id
        self._status, self._artifacts = run.info.status, run.info.artifact_uri
        self._tags: dict[str, str] = dict(run.data.tags)
        self._last_step = {
            key: max(point.step for point in client.get_metric_history(self.id, key)) for key in run.data.metrics
        }
        if parent:
            self.set_tag("mlflow.parentRunId", parent)
        if not run.data.params:
            params = [Param(key, str(value)[:6000]) for key, value in flatten(record["config"]).items()]
            client.log_batch(self.id, params=params)
        self.send_files(folder, [CONFIG])

    def send_training(self) -> None:
        """Only what a checkpoint holds is sent, so a resumed run never reports a step twice."""
        losses = (self.folder.read_json(PROGRESS) or {"losses": {}})["losses"]
        self.send_points(
            [(f"loss/{part}", step, value) for part in losses for step, value in enumerate(losses[part], start=1)]
        )
        number = int(self._tags.get(_TASKS_SENT, 0)) + 1
        while metrics := (task := task_folder(self.folder, number)).read_json(TASK_METRICS):
            self.send_points([(key, number, value) for key, value in metrics.items()])
            self.send_files(task, task.names(), "/".join(task.parts[-2:]))
            self.set_tag(_TASKS_SENT, number)
            number += 1

    def send_outcome(self) -> None:
        if self._tags.get(STATE) != "finished":
            self.send_files(self.folder, [MODEL, RESULTS])
            self.send_files(self.folder / KEPT_MODEL, (self.folder / KEPT_MODEL).names(), KEPT_MODEL)

    def send_points(self, points: list[Point]) -> None:
        """Each key's points must be in order of step."""
        from mlflow.entities import Metric

        new, now = [point for point in points if point[1] > self._last_step.get(point[0], -1)], int(time.time() * 1000)
        if new:
            self.client.log_batch(
                self.id, [Metric(key, value, now, step) for key, step, value in new], synchronous=True
            )
            self._last_step |= {key: step for key, step, _ in new}

    def send_files(self, folder: Folder, names: list[str], under: str | None = None) -> None:
        for name in filter(folder.has, names):
            if folder.local is None:
                with tempfile.TemporaryDirectory() as scratch:
                    Path(scratch, name).write_bytes(folder.read(name))
                    self.client.log_artifact(self.id, str(Path(scratch, name)), under)
            elif not self._link(folder.local / name, under):
                self.client.log_artifact(self.id, str(folder.local / name), under)

    def set_tag(self, key: str, value: object) -> None:
        if self._tags.get(key) != str(value):
            self.client.set_tag(self.id, key, str(value))
            self._tags[key] = str(value)

    def set_status(self, status: str) -> None:
        if status != self._status:
            if status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(self.id, status)
            else:
                self.client.set_terminated(self.id, status)
            self._status = status

    def _link(self, file: Path, under: str | None) -> bool:
        """On one disk, a hard link saves storing weights twice. Our files are replaced, never changed in place."""
        from mlflow.utils.file_utils import local_file_uri_to_path

        if self._artifacts.startswith("file:"):
            with suppress(OSError):
                target = Path(local_file_uri_to_path(self._artifacts), under or "", file.name)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                os.link(file, target)
                return True
        return False
