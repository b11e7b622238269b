"""Starts a node's services for `ray up`: `start ray start ...` or `start mlflow`."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import joblib
import psutil

from orchestration.cluster import MLFLOW_ADDRESS, MLFLOW_PORT, node_folder
from orchestration.tracking.backend import ENVIRONMENT, create_database, sqlite_uri


def start_ray(command: list[str]) -> None:
    """Ray's workers and jobs inherit this environment."""
    if "--head" in command:
        provider = json.loads((Path.home() / "ray_bootstrap_config.yaml").read_text())["provider"]
        address = socket.gethostbyname(provider.get("head_ip") or socket.gethostname())
        if provider["type"] == "local":  # the newer autoscaler never sets up this provider's workers
            os.environ["RAY_enable_autoscaler_v2"] = "0"  # noqa: SIM112
        if address.startswith("127.") and provider.get("worker_ips"):
            sys.exit("cluster.yaml lists workers, so head_ip must be an address at which they reach the head.")
    else:
        address = _own_address_towards(os.environ["RAY_HEAD_IP"])
    for exported_by_ray_up in ("OMP_NUM_THREADS", "PYTHONWARNINGS"):
        os.environ.pop(exported_by_ray_up, None)
    os.environ |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if address == "127.0.0.1" else "1",  # 0 listens on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_JOB_STOP_WAIT_TIME_S": "600",  # time to checkpoint, before a stopped job is killed
    }
    os.environ.setdefault("MLFLOW_TRACKING_URI", MLFLOW_ADDRESS)
    for interface, addresses in psutil.net_if_addrs().items():
        if address in (entry.address for entry in addresses):  # gloo would go by the host name, often loopback
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    os.execvp(command[0], [*command, f"--node-ip-address={address}", f"--num-cpus={joblib.cpu_count()}"])


def start_mlflow() -> None:
    """One server, on loopback, with its database and artifacts on the head's disk. It outlives `ray down`."""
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
