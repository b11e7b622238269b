"""Every workaround for Ray, each with its reason. Check them when the pinned version of Ray changes.

The one exception is `orchestration.cluster.hosts`, a provider that cluster files name by its path.
Ray is imported within functions only: it may be missing, and it reads some of these variables on import.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil

from cl_core.data.cache import cache_folder
from cl_core.errors import InputError

Result = TypeVar("Result")
_BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
_LONGEST_SOCKET_PATH = 103
"""In bytes, on macOS. Linux allows four more."""

# Starting Ray


def quiet_environment() -> AbstractContextManager[None]:
    """Turn off what Ray does unasked."""
    return _environment(
        {
            "RAY_USAGE_STATS_ENABLED": "0",  # or it reports usage over the network
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` rebuilds the environment for every worker
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # Train notices that workers have ended only this often
            "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the run's folder is the record
        }
    )


def loopback_environment() -> AbstractContextManager[None]:
    """Keep a local Ray and its workers off the network. By default they listen on the machine's outer address."""
    return _environment(
        {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this makes 127.0.0.1 the node's address
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            # Neither is of use on one machine with no dashboard.
            "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
            "RAY_TRAIN_METRICS_ENABLED": "0",
        }
    )


@contextmanager
def no_metadata_lookups() -> Iterator[dict[str, float]]:
    """Keep `ray.init` from asking the clouds' metadata addresses where it runs. Yields the resources to give it.

    No setting stops that, but a cluster file in the home folder does. Looking for TPUs asks such an address too.
    """
    # Under that home, workers would make a cache of their own if the real one does not exist yet.
    with _environment({"HOME": _home_with_cluster_file().name, "PERENNIAL_CACHE": str(cache_folder())}, replace=True):
        yield {"TPU": 0}


def short_temp_folder() -> str | None:
    """A folder for Ray's sockets, where their paths would be too long under the usual one, as in a Slurm job.

    It is passed as an argument, since setting RAY_TMPDIR would also move the state that `ray up` notes.
    """
    longest = _temp_folder() / "session_2000-01-01_00-00-00_000000_4194304/sockets/dash_ReportHead.0"
    if sys.platform == "win32" or len(os.fsencode(longest)) <= _LONGEST_SOCKET_PATH:
        return None
    short = Path(f"/tmp/ray-{os.getuid()}")
    with suppress(OSError):
        short.mkdir(mode=0o700, exist_ok=True)
        if short.lstat().st_uid == os.getuid():
            return str(short)
    raise InputError(
        f"The path {_temp_folder()} is too long for Ray's sockets, and {short} cannot be used instead. "
        "Set RAY_TMPDIR to a folder whose path has at most 30 characters."
    )


def _temp_folder() -> Path:
    """Ray's temporary folder, chosen as Ray chooses it."""
    temporary = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    return Path(os.environ.get("RAY_TMPDIR") or temporary, "ray")


@contextmanager
def agent_reaper() -> Iterator[None]:
    """End the agents of the Ray that this process has just started, on leaving the block or if it is killed.

    The kernel ends Ray's other processes with this one. The agents then try to report that to them, for minutes.
    """
    command = [sys.executable, "-P", "-c", _KILL_WHEN_INPUT_ENDS, *(str(agent.pid) for agent in _under_raylet())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield


_KILL_WHEN_INPUT_ENDS = """
import contextlib, sys, psutil
processes = []
for pid in sys.argv[1:]:
    with contextlib.suppress(psutil.Error):
        processes.append(psutil.Process(int(pid)))
sys.stdin.read()
for process in processes:
    with contextlib.suppress(psutil.Error):
        process.kill()  # psutil refuses if the id has passed to another process
"""


def shut_down_with_all_workers() -> None:
    """End the Ray that this process has started. Ray itself leaves a worker that is stuck in its own exit, for ever."""
    import ray

    workers = _under_raylet()  # once the raylet is gone, nothing shows whose they are
    ray.shutdown()
    for worker in workers:
        with suppress(psutil.Error):
            worker.kill()


def _under_raylet() -> list[psutil.Process]:
    found: list[psutil.Process] = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += child.children(recursive=True) if child.name() == "raylet" else []
    return found


@contextmanager
def own_sigterm_handler() -> Iterator[None]:
    """Restore the SIGTERM handler afterwards. `ray.init` installs one that exits at once, without a checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def output_to_log(log: Path) -> Iterator[None]:
    """Send standard output and error to a file. Ray also prints from compiled code, so descriptors are redirected."""
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("a") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
    # Ray's log handlers keep the stream that they first saw, so this one is never closed.
    stream = open(2, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


@contextmanager
def _environment(values: dict[str, str], *, replace: bool = False) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values if replace or name not in os.environ}
    os.environ.update({name: values[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@cache
def _home_with_cluster_file() -> "tempfile.TemporaryDirectory[str]":
    """A home for Ray's processes: links to all that is in the real one, plus an empty cluster file.

    The folder lasts as long as this process, because Ray may create its token there and reads it only once.
    """
    home = tempfile.TemporaryDirectory(prefix="perennial-home-")
    Path(home.name, _BOOTSTRAP_FILE).write_text("{}\n")
    Path(home.name, ".ray").mkdir()  # Ray refuses a link here
    for folder in ("", ".ray"):
        with suppress(OSError):
            for entry in (Path.home() / folder).iterdir():
                if not (link := Path(home.name, folder, entry.name)).exists():
                    link.symlink_to(entry)
    return home


# Train and Tune

WAITING_TRIAL = {"memory": 2**20, "node:__internal_head__": 0.001}
"""The resources of a Tune trial that only waits for its Train workers.

If it held a core, waiting trials could starve the workers for ever. It waits on the head, which is not pre-empted.
"""


def outside_main_thread(fit: Callable[[], Result]) -> Future[Result]:
    """Call `fit` in a thread. In the main one, Train and Tune take over Ctrl-C and end workers without a checkpoint."""
    outcome: Future[Result] = Future()

    def call() -> None:
        try:
            outcome.set_result(fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()  # an executor's thread would keep the process from ending
    return outcome


@cache
def file_rendezvous_config() -> type:
    """A `TorchConfig` class with which workers on one host find each other through a file.

    PyTorch's usual store listens on all interfaces without authentication, and asks DNS for its clients' names.
    Workers on several hosts first call its `prepare`, since the group would time out waiting for a slow download.
    """
    import ray
    from ray.train.torch import TorchConfig
    from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group, _TorchBackend

    class Backend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            if len(set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))) > 1:
                if prepare := backend_config.prepare:
                    worker_group.execute(lambda: prepare())  # Ray needs a `__name__`, which a partial lacks
                super().on_start(worker_group, backend_config)
                return
            worker_group.execute(_set_torch_distributed_env_vars)
            group = {
                "backend": backend_config.backend,
                "init_method": worker_group.execute_single(0, _new_rendezvous_file),
                "world_size": len(worker_group),
                "timeout_s": backend_config.timeout_s,
            }
            start = worker_group.execute_single_async
            ray.get([start(r, _setup_torch_process_group, world_rank=r, **group) for r in range(len(worker_group))])

    @dataclass
    class FileRendezvousConfig(TorchConfig):
        prepare: Callable[[], None] | None = None

        @property
        def backend_cls(self) -> type[Backend]:
            return Backend

    return FileRendezvousConfig


def _new_rendezvous_file() -> str:
    return f"file://{Path(tempfile.gettempdir(), f'perennial-group-{uuid.uuid4().hex}')}"


def free_abandoned_devices() -> None:
    """Remove the reservations that Ray Train leaves behind if its job ends while it waits for nodes.

    Ray would keep them for ever.
    Only the reservations of Perennial's own ended jobs are removed, and only a `ray up` head has such jobs.
    """
    if not ray_up_config():
        return
    import ray
    from ray.util.placement_group import PlacementGroup, remove_placement_group
    from ray.util.state import list_jobs, list_placement_groups

    everything: dict[str, Any] = {"limit": 10_000, "raise_on_missing_output": False, "timeout": 10}
    with suppress(Exception):
        groups = list_placement_groups(detail=True, **everything)
        if held := [group for group in groups if group["state"] != "REMOVED" and not group["is_detached"]]:
            ours = [job for job in list_jobs(**everything) if "-m orchestration.cluster.job" in job["entrypoint"]]
            ended = {job["job_id"] for job in ours if job["status"] not in ("PENDING", "RUNNING")}
            for group in held:
                if group["creator_job_id"] in ended:
                    remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group["placement_group_id"])))


# Nodes


def cuda_gpus(resources: dict[str, float]) -> int:
    """Count a node's GPUs. Ray lists an Apple chip as one too, with a type such as M2 or M3-Pro."""
    is_apple = any(re.fullmatch(r"accelerator_type:M\d(-\w+)?", name) for name in resources)
    return 0 if is_apple else int(resources.get("GPU", 0))


def was_scaled_down(node: dict[str, Any]) -> bool:
    """Whether the autoscaler removed this entry of `ray.nodes()` for being idle. The reason is a bare number there."""
    from ray.core.generated.common_pb2 import NodeDeathInfo  # type: ignore[attr-defined]

    return node.get("DeathReason") == NodeDeathInfo.AUTOSCALER_DRAIN_IDLE


def in_kuberay() -> bool:
    return {"KUBERNETES_SERVICE_HOST", "RAY_CLUSTER_NAME"} <= os.environ.keys()


def kuberay_config() -> dict[str, Any]:
    """Read what KubeRay's autoscaler may start, in a cluster file's form, as the autoscaler itself does.

    Ray has no call for it. Empty anywhere else, without autoscaling, or if this pod may not read its RayCluster.
    """
    if not in_kuberay():
        return {}
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
    from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

    own_namespace = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
    with suppress(OSError, KeyError, ValueError):  # requests' errors are OSErrors
        client = KubernetesHttpApiClient(os.environ.get("RAY_CLUSTER_NAMESPACE") or own_namespace.read_text())
        cluster = client.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
        if cluster["spec"].get("enableInTreeAutoscaling"):
            return _derive_autoscaling_config_from_ray_cr(cluster)
    return {}


# Clusters that `ray up` starts


def ray_up_config() -> dict[str, Any]:
    """Read the cluster file on the head, for which Ray has no call. Empty anywhere else.

    It stays there after `ray down`, so it is trusted only under Perennial's own node command.
    """
    if "PERENNIAL_NODE" not in os.environ:
        return {}
    try:
        return json.loads((Path.home() / _BOOTSTRAP_FILE).read_text())
    except (OSError, ValueError):
        return {}


def noted_head_state(cluster_name: str, head: str) -> str | None:
    """Read the state that `ray up` or `ray down` last noted on this machine, for which Ray has no call."""
    note = _temp_folder() / f"cluster-{cluster_name}.state"
    try:
        return json.loads(note.read_text())[head]["state"]
    except (OSError, ValueError, KeyError):
        return None


def prepare_node_environment(address: str, *, heads_listed_hosts: bool) -> None:
    """Set the variables for `ray start` on the node with this address. Its workers and jobs inherit them."""
    if heads_listed_hosts:  # the newer autoscaler never sets up the local provider's workers
        os.environ["RAY_enable_autoscaler_v2"] = "0"  # noqa: SIM112
    for exported_by_ray_up in ("OMP_NUM_THREADS", "PYTHONWARNINGS"):
        os.environ.pop(exported_by_ray_up, None)
    os.environ |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if address == "127.0.0.1" else "1",  # 0 listens on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_JOB_STOP_WAIT_TIME_S": "600",  # time to checkpoint, before a stopped job is killed
    }
    for interface, addresses in psutil.net_if_addrs().items():
        if address in (entry.address for entry in addresses):  # gloo would go by the host name, often loopback
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def alive_node_resources(dashboard: str) -> list[dict[str, float]]:
    """List them through the dashboard. Given a filter, Ray takes the dead nodes for missing output, and raises."""
    from ray.util.state import list_nodes

    return [node["resources_total"] for node in list_nodes(dashboard, limit=10_000) if node["state"] == "ALIVE"]
