"""Keeps MLflow in step with a run or sweep. Only the driver talks to MLflow, so a failure there costs no training."""

import importlib.util
from collections.abc import Callable
from typing import Any

from orchestration.storage.folder import Folder
from orchestration.storage.record import LIVE, RunState, read_record, trial_folder
from orchestration.storage.store import Store
from orchestration.tracking.backend import connect, import_mlflow
from orchestration.tracking.mirror import STATE, Mirror


class Tracker:
    def __init__(self, store: Store, name: str, warn: Callable[[str], None]) -> None:
        self.store, self.name, self.warn = store, name, warn
        self.available = importlib.util.find_spec("mlflow") is not None
        self._connection: tuple[Any, str] | None = None
        self._mirrors: dict[Folder, Mirror] = {}
        self._complete: set[Folder] = set()
        self._warned = False

    def load_library(self) -> None:
        """Import MLflow in this thread, before another one syncs."""
        if self.available:
            import_mlflow()

    def sync(self, *, final: bool = False) -> None:
        """Send what MLflow does not have yet. `final` says that training has ended."""
        if not self.available:
            return
        try:
            root = self.store.folder(self.name)
            record = read_record(root)
            assert record
            if "trials" in record:
                self._sync_sweep(root, record, final)
            else:
                self._sync_run(self.name, root, None, final)
        except Exception as error:  # whatever the store or the network raises, training goes on
            self._connection, self._mirrors = None, {}  # a call that failed may still have arrived
            if final:
                later = self.store.command("resume", self.name)
                self.warn(
                    f"MLflow is incomplete ({type(error).__name__}). Nothing is lost; send the rest with: {later}"
                )
            elif not self._warned:
                self.warn(f"MLflow does not answer ({type(error).__name__}). Training goes on, and it will catch up.")
            self._warned = True

    def attach(self, folder: Folder, files: list[str], under: str) -> None:
        """Add files of a folder to the artifacts."""
        if self.available:
            try:
                self._mirror(self.name, self.store.folder(self.name), None).send_files(folder, files, under)
            except Exception as error:
                self.warn(f"MLflow did not take the {under} ({type(error).__name__}).")

    def _sync_sweep(self, root: Folder, record: dict[str, Any], final: bool) -> None:
        parent = self._mirror(self.name, root, None)
        trials = [trial["name"] for trial in record["trials"]]
        statuses = {self._sync_run(name, trial_folder(root, name), parent.id, final) for name in trials}
        if not final:
            parent.set_status("RUNNING")
            return
        parent.send_files(root, [name for name in root.names() if name.endswith((".parquet", ".png", ".yaml"))])
        for key, value in (record.get("chosen") or {}).items():
            parent.set_tag(f"chosen.{key}", value)
        parent.set_status(next(status for status in ("KILLED", "FAILED", "FINISHED") if status in statuses))

    def _sync_run(self, name: str, folder: Folder, parent: str | None, final: bool) -> str:
        if folder in self._complete:
            return "FINISHED"
        state, mirror = RunState.of(folder), self._mirror(name, folder, parent)
        mirror.send_training()
        if state.results:
            mirror.send_outcome()
        unfinished = "KILLED" if final else "RUNNING" if folder.has(LIVE) else "SCHEDULED"
        status = {"finished": "FINISHED", "stopped": "FINISHED", "failed": "FAILED"}.get(state.name, unfinished)
        mirror.set_tag(STATE, state.name)
        mirror.set_status(status)
        if state.results:
            self._complete.add(folder)
        return status

    def _mirror(self, name: str, folder: Folder, parent: str | None) -> Mirror:
        if folder not in self._mirrors:
            self._connection = self._connection or connect(self.store)
            record = read_record(folder)
            assert record
            self._mirrors[folder] = Mirror(*self._connection, name, folder, record, parent)
        return self._mirrors[folder]
