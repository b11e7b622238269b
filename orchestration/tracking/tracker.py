"""Syncs a run or sweep to MLflow. Only the driver talks to MLflow, so a failure there costs no training."""

import importlib.util
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orchestration.storage.folder import Folder
from orchestration.storage.record import LIVE, RESULTS, RunState, read_record, trial_folder
from orchestration.storage.store import Store
from orchestration.tracking.backend import connect, import_mlflow, tracking_uri
from orchestration.tracking.failures import Failure, Failures, GaveUp
from orchestration.tracking.mirror import STATE, Mirror, open_mirror

_ARTIFACT_RETRY_SECONDS = 60
_MOST_FAILED_ARTIFACTS_IN_A_ROW = 10


class Tracker:
    def __init__(self, store: Store, name: str, warn: Callable[[str], None]) -> None:
        self.store, self.name, self.warn = store, name, warn
        self.available = importlib.util.find_spec("mlflow") is not None
        self._causes_told: set[str] = set()
        self._artifacts_due = 0.0
        self._disconnect()

    def load_library(self) -> None:
        """Import MLflow in this thread, before another one syncs."""
        if self.available:
            with suppress(Exception):  # the first sync reports it
                import_mlflow()

    def sync(self, *, final: bool = False) -> None:
        """Send what MLflow does not have yet, and warn of what failed. `final` says that training has ended."""
        if not self.available:
            return
        was_connected = self._connection is not None
        failures = self._send_metrics(final)
        if was_connected and _blames_mlflow(failures):  # the run or experiment may have been deleted meanwhile
            self._disconnect()
            failures = self._send_metrics(final)
        reconnect = _blames_mlflow(failures)
        if not any(failure.unreachable for failure in failures) and (final or time.monotonic() >= self._artifacts_due):
            failures += self._send_artifacts(final)
        if reconnect:  # a call that failed may still have arrived, so ask again what MLflow has
            self._disconnect()
        if final:
            later = self.store.command("resume", self.name)
            self._report(failures, "MLflow is incomplete.", f"Then send the rest with: {later}")
        else:
            self._report([f for f in failures if f.cause not in self._causes_told], "", "Training continues.")

    def attach(self, folder: Folder, files: list[str], under: str) -> None:
        """Add files of a folder to the artifacts."""
        if self.available:
            failures = Failures(tracking_uri(self.store), _MOST_FAILED_ARTIFACTS_IN_A_ROW)
            with suppress(GaveUp), failures.sending(f"the {under}"):
                self._root().artifacts.send(folder, files, under, failures)
            self._report(failures, "", f"Then repeat this command to add the {under}.")

    def _disconnect(self) -> None:
        self._connection: tuple[Any, str] | None = None
        self._mirrors: dict[Folder, Mirror | None] = {}
        self._metrics_done: set[Folder] = set()
        self._artifacts_done: set[Folder] = set()
        self._is_sweep = False

    def _send_metrics(self, final: bool) -> Failures:
        """Send everything but files. It goes first, so that a slow or broken artifact store delays no curve."""
        failures, root = Failures(tracking_uri(self.store)), self.store.folder(self.name)
        with suppress(GaveUp), failures.sending(f"the run {self.name}"):
            record, mirror = read_record(root), self._root()
            assert record
            self._is_sweep = "trials" in record
            if self._is_sweep:
                self._sync_sweep(mirror, record, final, failures)
            else:
                self._sync_run(self.name, root, None, final, failures)
        return failures

    def _sync_sweep(self, parent: Mirror, record: dict[str, Any], final: bool, failures: Failures) -> None:
        with failures.sending(f"the settings of {self.name}"):
            parent.send_params()
        folders = {trial["name"]: trial_folder(parent.folder, trial["name"]) for trial in record["trials"]}
        statuses = {self._sync_run(name, folder, parent.id, final, failures) for name, folder in folders.items()}
        if not final:
            parent.set_status("RUNNING")
            return
        parent.set_status(next(status for status in ("KILLED", "FAILED", "FINISHED") if status in statuses))
        for key, value in (record.get("chosen") or {}).items():
            parent.set_tag(f"chosen.{key}", value)

    def _sync_run(self, name: str, folder: Folder, parent: str | None, final: bool, failures: Failures) -> str:
        """Send one run's parameters, metrics and status, each even if another fails. Return the status."""
        if folder in self._metrics_done:
            return "FINISHED"
        before, state = len(failures), "finished" if folder.has(RESULTS) else "unfinished"
        with failures.sending(f"the state of {folder}"):
            state = RunState.of(folder).name
        unfinished = "KILLED" if final else "RUNNING" if folder.has(LIVE) else "SCHEDULED"
        status = {"finished": "FINISHED", "stopped": "FINISHED", "damaged": "FINISHED", "failed": "FAILED"}.get(
            state, unfinished
        )
        with failures.sending(f"the run {name}"):
            if mirror := self._mirror(name, folder, parent):
                with failures.sending(f"the settings of {name}"):
                    mirror.send_params()
                mirror.send_metrics(failures)
                mirror.set_status(status)
                mirror.set_tag(STATE, state)
        if state == "finished" and len(failures) == before:
            self._metrics_done.add(folder)
        return status

    def _send_artifacts(self, final: bool) -> Failures:
        failures = Failures(tracking_uri(self.store), _MOST_FAILED_ARTIFACTS_IN_A_ROW)
        with suppress(GaveUp):
            for folder, mirror in self._mirrors.items():
                if mirror is None or folder in self._artifacts_done:
                    continue
                before = len(failures)
                with failures.sending(f"the artifacts of {folder}"):
                    mirror.send_artifacts(failures)
                    if final and self._is_sweep and folder == self.store.folder(self.name):
                        names = [name for name in folder.names() if name.endswith((".parquet", ".png", ".yaml"))]
                        mirror.artifacts.send(folder, names, "", failures)
                if folder in self._metrics_done and len(failures) == before:
                    self._artifacts_done.add(folder)
        self._artifacts_due = time.monotonic() + _ARTIFACT_RETRY_SECONDS if failures else 0
        return failures

    def _root(self) -> Mirror:
        mirror = self._mirror(self.name, self.store.folder(self.name), None)
        assert mirror
        return mirror

    def _mirror(self, name: str, folder: Folder, parent: str | None) -> Mirror | None:
        if folder not in self._mirrors:
            self._connection = self._connection or connect(self.store)
            record = read_record(folder)
            assert record
            self._mirrors[folder] = open_mirror(*self._connection, name, folder, record, parent)
        return self._mirrors[folder]

    def _report(self, failures: list[Failure], before: str, after: str) -> None:
        """Warn once for each cause, with its first failure."""
        for cause in dict.fromkeys(failure.cause for failure in failures):
            first, *others = (failure for failure in failures if failure.cause == cause)
            more = f"({len(others)} more failed too.)" if others else ""
            self.warn(" ".join(filter(None, [before, first.summary, more, first.remedy, after])))
            self._causes_told.add(cause)


def _blames_mlflow(failures: list[Failure]) -> bool:
    return any(not failure.in_run_folder for failure in failures)
