"""What is said, and what still arrives, when something in MLflow fails."""

import json
import re
import shutil
import socket
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from orchestration.storage.store import Store
from orchestration.tracking.redaction import redact, redact_uri
from orchestration.tracking.tracker import Tracker
from tests.commands import Tracked
from tests.shared_data import ROOT

ARTIFACTS = {"config.yaml", "model", "model.safetensors", "results.json", "tasks"}


@pytest.fixture
def server(monkeypatch):
    """A server on loopback that gives every request the same answer, and repeats its credentials as some proxies do."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = self.server.answer
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.replace("HEADER", self.headers.get("Authorization", "")).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def rest_error(code, message):
    return json.dumps({"error_code": code, "message": message})


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, "You are not authenticated. Got HEADER", "You are not authenticated"),
        (401, '{"message": "Unauthorized"}', "Unauthorized"),
        (403, rest_error("PERMISSION_DENIED", "read only"), "read only"),
        (403, "Invalid Host header - possible DNS rebinding attack detected", "DNS rebinding"),
        (200, "<html>\x1b[2J Sign in" + " here" * 9000, "Sign in"),
        (503, "", "503"),
    ],
    ids=["401", "401-gateway", "403", "host", "login-page", "503"],
)
def test_a_servers_refusal_is_quoted_without_credentials(status, body, message, server, stored, sync):
    server.answer = status, body
    (warning,) = sync()
    assert message in warning and f"127.0.0.1:{server.server_port}" in warning
    page = re.search(r"docs/\S+\.md", warning)[0]
    assert "When tracking fails" in (ROOT / page).read_text() and warning.endswith("perennial resume a")
    assert warning.isprintable() and len(warning) < 1200
    assert not any(text in warning for text in ("does not answer", "hunter2", "YWRhOmh1bnRlcjI"))  # also in base64


def test_only_a_server_that_is_down_is_said_not_to_answer_and_only_once(stored, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{closed.getsockname()[1]}")
        tracker = Tracker(Store(), "s", (warnings := []).append)
        tracker.sync()
        tracker.sync()
    (warning,) = warnings
    assert warning.startswith("MLflow does not answer") and "Connection refused" in warning
    assert "hunter2" not in warning


def test_an_old_schema_names_the_command_that_upgrades_it(stored, sync):
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    scripts = ScriptDirectory.from_config(_get_alembic_config(""))
    older = next(script.revision for script in scripts.walk_revisions() if not script.is_head)
    with closing(sqlite3.connect(stored / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = ?", [older])
    (warning,) = sync()
    assert f"found version {older}" in warning
    assert "mlflow db upgrade" in warning and f"sqlite:///{stored}/mlflow.db" in warning


@pytest.mark.parametrize(("keep", "message"), [(50_000, "disk image is malformed"), (10, "not a database")])
def test_a_truncated_database_is_named_and_the_remedy_works(keep, message, stored, sync, empty_mlflow_database):
    database = stored / "mlflow.db"
    database.write_bytes(database.read_bytes()[:keep])
    (warning,) = sync()
    assert message in warning and str(database) in warning
    database.rename(stored / "mlflow.db.damaged")
    shutil.copy(empty_mlflow_database, database)  # saves the seconds of creating one
    assert sync() == [] and Tracked().artifacts("a") == ARTIFACTS


@pytest.mark.parametrize(
    ("uri", "message", "remedy"),
    [
        ("file:mlruns", "maintenance mode", "MLFLOW_ALLOW_FILE_STORE"),
        ("databricks", "an absolute path", "/Users/YOU/perennial"),
        ("htp://ada:hunter2@127.0.0.1", "unsupported URI", "htp://***@127.0.0.1"),
    ],
)
def test_a_store_that_cannot_be_used_says_why(uri, message, remedy, stored, sync, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it tried to use the network"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it tried to use the network"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    (warning,) = sync()
    assert message in warning and remedy in warning and "hunter2" not in warning


def test_any_other_error_is_named_and_the_rest_still_arrives(stored, sync, monkeypatch):
    monkeypatch.setattr("orchestration.tracking.mirror.loss_curves", lambda progress: progress["no such key"])
    (warning,) = sync()
    assert "KeyError: 'no such key'" in warning
    tracked = Tracked()
    assert len(tracked.history("a", "test/final_accuracy")) == 3 and tracked.artifacts("a") == ARTIFACTS


def test_an_unwritable_artifact_root_costs_only_the_artifacts(stored, sync):
    (stored / "mlartifacts").write_text("a file is in the way, even of root")
    (warning,) = sync("s")
    assert "mlartifacts" in warning and "Not a directory" in warning
    tracked = Tracked()
    assert [run.info.status for run in tracked.runs.values()] == ["FINISHED"] * 3
    curves = tracked.histories("eta=0.5,seed=1")
    assert len(curves["test/final_accuracy"]) == 2 and curves["loss/cross_entropy"]

    (stored / "mlartifacts").unlink()
    assert sync("s") == []
    assert Tracked().artifacts("eta=0.5,seed=1") == ARTIFACTS and Tracked().histories("eta=0.5,seed=1") == curves


def test_one_refused_file_stops_no_other_and_is_sent_later(stored, sync):
    assert sync() == []
    root = next(stored.glob("mlartifacts/*/artifacts"))
    shutil.rmtree(root / "tasks")
    (root / "tasks").mkdir()
    (root / "tasks/001").touch()
    (warning,) = sync()
    assert str(Path("a/tasks/001")) in warning
    assert (root / "tasks/003/weights.safetensors").exists()
    (root / "tasks/001").unlink()
    assert sync() == [] and (root / "tasks/001/weights.safetensors").exists()


def test_a_damaged_file_of_one_trial_is_named_and_costs_no_other(stored, sync):
    (stored / "s/trials/eta=0.5,seed=1/tasks/001/metrics.json").write_text("")
    (warning,) = sync("s")
    assert "eta=0.5,seed=1/tasks/001/metrics.json" in warning and "damaged" in warning
    tracked = Tracked()
    steps = {name: [step for step, _ in tracked.history(name, "test/final_accuracy")] for name in tracked.runs}
    assert sorted(steps.values()) == [[], [1, 2], [2]]
    assert {run.info.status for run in tracked.runs.values()} == {"FINISHED"}


@pytest.mark.parametrize(
    "uri",
    [
        "https://ada:tiger-lily@host.example/path",
        "https://tiger-lily@host.example",
        "https://ada:tiger/lily@host.example",
        "https://ada:tiger@lily#1@host.example",
        "https://ada:tiger lily?@host.example",
        "https://ada:tiger%2Flily@host.example",
        "https://host.example?token=tiger@lily",
        "ada:tiger-lily@host.example",
        "postgresql:///runs?password=tiger-lily",
        "mssql+pyodbc:///?odbc_connect=PWD%3Dtiger-lily",
    ],
)
def test_no_piece_of_a_uris_credential_survives_in_a_parsers_error(uri):
    import requests

    try:
        parsed = requests.Request("GET", f"{uri}/api").prepare().url  # nothing is sent
    except requests.RequestException as error:
        parsed = str(error)
    shown = f"{redact_uri(uri)} {redact(f'request to {uri}/api failed: {parsed}', uri)}"
    assert "request to" in shown and "tiger" not in shown and "lily" not in shown


def test_tokens_and_signatures_are_hidden_and_paths_are_not(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "tiger-lily")
    message = "bad token tiger-lily for url: /bucket/file?X-Amz-Signature=abc&x=1 (reset)"
    assert redact(message, "http://host.example") == "bad token *** for url: /bucket/file (reset)"
    path = "sqlite:////home/ada@lab/runs/mlflow.db"
    assert redact(f"{path} is locked", path) == f"{path} is locked"
