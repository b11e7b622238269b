"""Sends files to the artifact store of one MLflow run."""

import os
import tempfile
from pathlib import Path
from typing import Any

from orchestration.storage.folder import Folder
from orchestration.tracking.failures import Failures


class Artifacts:
    def __init__(self, client: Any, run: Any) -> None:
        from mlflow.utils.file_utils import local_file_uri_to_path
        from mlflow.utils.uri import is_local_uri

        self._client, self._run_id, uri = client, run.info.run_id, run.info.artifact_uri
        is_local = is_local_uri(uri, is_tracking_or_registry_uri=False)
        self._local_root = Path(local_file_uri_to_path(uri)) if is_local else None

    def send(self, folder: Folder, names: list[str], under: str, failures: Failures, *, again: bool = True) -> bool:
        """Send those of the files that exist, and return whether all arrived. One that fails does not stop the rest.

        Without `again` they were sent before, and only those that a local artifact store has lost are sent.
        """
        before = len(failures)
        for name in names:
            lost = self._local_root is not None and not os.access(self._local_root / under / name, os.F_OK)
            if (again or lost) and folder.has(name):
                with failures.sending(f"the artifact {folder / name}"):
                    self._send(folder, name, under)
        return len(failures) == before

    def _send(self, folder: Folder, name: str, under: str) -> None:
        if self._local_root:  # not through the client, which caches a run's location even after the storage moved
            if not (folder.local and _link(folder.local / name, self._local_root / under / name)):
                Folder(str(self._local_root / under)).write(name, folder.read(name), durable=False)
        elif folder.local:
            self._client.log_artifact(self._run_id, str(folder.local / name), under or None)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, name).write_bytes(folder.read(name))
                self._client.log_artifact(self._run_id, str(Path(scratch, name)), under or None)


def _link(file: Path, target: Path) -> bool:
    """Hard-link a file if both are on one disk, to store weights once. Our files are never changed in place."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        os.link(file, target)
    except OSError:
        return False
    return True
