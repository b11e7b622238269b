"""Rewrites the absolute paths in an SQLite store after the storage was moved or copied. MLflow has no call for it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

FOLDER_TAG = "perennial.folder"

_OUR_LOCATIONS = """
    SELECT experiment_id, artifact_location, run_uuid, artifact_uri, value
    FROM experiments JOIN runs USING (experiment_id) JOIN tags USING (run_uuid) WHERE key = ?
"""


def relocate_artifacts(database: Path, artifacts: Path, *, is_inside: bool) -> None:
    """Point Perennial's experiments and runs at `artifacts`, in one transaction.

    A database that `is_inside` the storage came along with it, so all its paths follow. One that lies elsewhere may
    serve several storages, so a path follows only if nothing is left there.
    """

    def left_behind(folder: Path) -> bool:
        return folder.name == artifacts.name and folder != artifacts

    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'tags'").fetchone():
            return
        for experiment, location, run, uri, run_folder in connection.execute(_OUR_LOCATIONS, [FOLDER_TAG]).fetchall():
            if left_behind(old := _local_path(location)) and (is_inside or not os.access(old, os.F_OK)):
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    [artifacts.as_uri(), experiment],
                )
            old = _local_path(uri).parent.parent  # <artifacts>/<run>/artifacts
            if not left_behind(old):
                continue
            if is_inside or ((artifacts / run).exists() and not os.access(old / run, os.F_OK)):
                new_uri = (artifacts / run / "artifacts").as_uri()
                connection.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", [new_uri, run])
                if Path(run_folder).is_relative_to(old.parent):
                    moved = str(artifacts.parent / Path(run_folder).relative_to(old.parent))
                    connection.execute(
                        "UPDATE tags SET value = ? WHERE run_uuid = ? AND key = ?", [moved, run, FOLDER_TAG]
                    )


def _local_path(uri: str) -> Path:
    """Return the path of a `file:` URI, and an empty path for any other."""
    return Path(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else "")
