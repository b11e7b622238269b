"""Starts a node's services for `ray up`: `start ray start ...` or `start mlflow`."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import joblib

from orchestration.cluster import MLFLOW_ADDRESS, MLFLOW_PORT, node_folder
from orchestration.launch.ray_workarounds import prepare_node_environment, ray_up_config, short_temp_folder
from orchestration.tracking.backend import ENVIRONMENT, create_database, sqlite_uri


def start_ray(command: list[str]) -> None:
    """Replace this process by `ray start`, with this node's address and cores."""
    provider = {}
    if "--head" in command:
        provider = ray_up_config()["provider"]
        address = socket.gethostbyname(provider.get("head_ip") or socket.gethostname())
        if address.startswith("127.") and provider.get("worker_ips"):
            sys.exit("cluster.yaml lists workers, so head_ip must be an address at which they reach the head.")
    else:
        address = _own_address_towards(os.environ["RAY_HEAD_IP"])
    prepare_node_environment(address, heads_listed_hosts=provider.get("type") == "local")
    os.environ.setdefault("MLFLOW_TRACKING_URI", MLFLOW_ADDRESS)
    if folder := short_temp_folder():
        command = [*command, f"--temp-dir={folder}"]
    os.execvp(command[0], [*command, f"--node-ip-address={address}", f"--num-cpus={joblib.cpu_count()}"])


def start_mlflow() -> None:
    """Start one server, on loopback, with its database and artifacts on the head's disk. It outlives `ray down`."""
    if _mlflow_answers():
        return
    folder = node_folder() / "mlflow"
    folder.mkdir(exist_ok=True)
    if not (folder / "mlflow.db").exists():
        create_database(folder / "mlflow.db")
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(MLFLOW_PORT)]
    command += ["--workers", "1", "--backend-store-uri", sqlite_uri(folder / "mlflow.db")]
    command += ["--artifacts-destination", str(folder / "artifacts")]
    with (folder / "server.log").open("a") as log:
        server = subprocess.Popen(
            command,
            env=ENVIRONMENT | os.environ,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    while not _mlflow_answers():
        if server.poll() is not None:
            sys.exit(f"MLflow's server did not start. See {log.name}.")
        time.sleep(0.5)


def _mlflow_answers() -> bool:
    with suppress(OSError):
        return build_opener(ProxyHandler({})).open(f"{MLFLOW_ADDRESS}/health", timeout=10).status == 200
    return False


def _own_address_towards(host: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 6379))  # a route look-up; nothing is sent
        return probe.getsockname()[0]


if __name__ == "__main__":
    if sys.argv[1] == "mlflow":
        start_mlflow()
    else:
        start_ray(sys.argv[1:])
