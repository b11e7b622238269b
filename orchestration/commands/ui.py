"""`perennial ui`: MLflow's interface, on loopback only."""

import importlib.util
import os
import socket
import sqlite3
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress
from urllib.parse import urlsplit

from cl_core.errors import InputError
from orchestration.cluster import MLFLOW_PORT
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.console.terminal import Terminal
from orchestration.storage.store import Location, Store
from orchestration.tracking.backend import ENVIRONMENT, default_database, follow_storage, tracking_uri
from orchestration.tracking.view import results_page

_HOST = "127.0.0.1"


def ui(
    *, storage: Location = None, cluster: ClusterChoice = None, port: int | None = None, browser: bool = True
) -> None:
    """Serve until interrupted, on `port` or the first free one from 5000. A cluster's MLflow is reached through ssh."""
    with Terminal() as terminal:
        if found := find_cluster(cluster):
            Remote(found).status(None)  # for its message, if the cluster is away
            port = _free_port(port)
            forward = ["-oExitOnForwardFailure=yes", "-N", "-L", f"{_HOST}:{port}:{_HOST}:{MLFLOW_PORT}"]
            terminal.progress(f"Connecting to MLflow on the cluster {found.name} at {found.head}. Ctrl-C ends it.")
            _serve(subprocess.Popen([*found.ssh(), *forward, "--", found.head]), port, terminal, browser)
            raise InputError(f"The connection to {found.head} ended.")
        store = Store(storage)
        uri = tracking_uri(store)
        if uri.startswith(("http://", "https://")):
            parts = urlsplit(uri)
            address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
            _announce(terminal, f"{address}/{results_page(uri)}", browser)
            return
        if importlib.util.find_spec("mlflow") is None:
            raise InputError("MLflow is not installed. Install it; `perennial resume NAME` then sends it a run.")
        if not os.environ.get("MLFLOW_TRACKING_URI") and not default_database(store).exists():
            raise InputError(f"{store.root} has no MLflow store yet. Train something, or name another --storage.")
        with suppress(sqlite3.Error):  # a read-only store still shows its curves, and the server reports a damaged one
            follow_storage(store)
        port, log = _free_port(port), store.log("mlflow.db")
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
        terminal.progress("Starting MLflow. Ctrl-C ends it.")
        with log.open("a") as file:
            environment = ENVIRONMENT | os.environ | {"MLFLOW_BACKEND_STORE_URI": uri}
            _serve(subprocess.Popen(command, env=environment, stdout=file, stderr=file), port, terminal, browser)
        raise InputError(f"MLflow's server ended. See {terminal.path(log)}.")


def _serve(server: "subprocess.Popen[bytes]", port: int, terminal: Terminal, browser: bool) -> None:
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(0.2)
        if server.poll() is None:
            address = f"http://{_HOST}:{port}"
            _announce(terminal, f"{address}/{results_page(address)}", browser)
        server.wait()
    finally:
        _end(server)


def _announce(terminal: Terminal, address: str, browser: bool) -> None:
    terminal.progress(f"MLflow is at {address}")
    has_screen = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if browser and has_screen:
        webbrowser.open(address)


def _free_port(wanted: int | None) -> int:
    for port in range(5000, 5100) if wanted is None else [wanted]:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform == "linux")
            try:
                probe.bind((_HOST, port))
            except (OSError, OverflowError):
                continue
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted or 5000} is not free. Name another with --port.")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _end(server: "subprocess.Popen[bytes]") -> None:
    """MLflow's command starts the web server as its child, and does not always take it along."""
    import psutil

    if server.poll() is None:
        family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        for process in family:
            process.terminate()
        psutil.wait_procs(family, timeout=10)
