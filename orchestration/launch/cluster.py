"""Starts a Ray of our own that stays on this machine, or joins the one that the user chose."""

import hashlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.launch.layout import Node
from orchestration.storage.folder import Folder

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` rebuilds the environment for every worker
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}
_LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this makes 127.0.0.1 the node's address
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


def uses_existing_cluster() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def own_cluster(machine: Node) -> Iterator[None]:
    with _environment(_QUIET | _LOOPBACK_ONLY):
        import ray

        try:
            with _environment({"HOME": _home_with_cluster_file().name}, replace=True), _our_sigterm_handler():
                ray.init(
                    address="local",
                    num_cpus=machine.cores,
                    num_gpus=machine.gpus,
                    resources={"TPU": 0},  # looking for TPUs asks a metadata address too
                    object_store_memory=2**28,  # only jobs' descriptions pass through it
                    include_dashboard=False,
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def existing_cluster(root: Folder | None = None) -> Iterator[None]:
    """Join it. With a `root`, no other driver in the cluster may work on that folder meanwhile."""
    with _environment(_QUIET):
        import ray

        connected_here = not ray.is_initialized()
        try:
            if connected_here:
                with _our_sigterm_handler():
                    ray.init()
        except Exception as error:
            raise InputError(
                f"RAY_ADDRESS is {os.environ['RAY_ADDRESS']}, but no Ray cluster answers there ({error}). "
                "Start it, or unset RAY_ADDRESS to run on this machine."
            ) from None
        try:
            with _sole_driver(root) if root else nullcontext():
                yield
        finally:
            if connected_here:
                ray.shutdown()


@contextmanager
def _sole_driver(root: Folder) -> Iterator[None]:
    """A file lock does not reach other hosts. A named actor does, and it ends with the driver that made it."""
    import ray

    class Guard:
        pass

    name = hashlib.sha256(root.path.encode()).hexdigest()
    try:
        guard: Any = ray.remote(Guard).options(name=name, namespace="perennial", num_cpus=0).remote()
    except ValueError:
        raise InputError(f"Another process is working on {root} in this cluster. Stop it first.") from None
    try:
        yield
    finally:
        ray.kill(guard)


@contextmanager
def _our_sigterm_handler() -> Iterator[None]:
    """`ray.init` installs one that exits at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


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
    """A home for Ray's processes: links to all that is in the real one, plus `ray_bootstrap_config.yaml`.

    Without that file, every Ray head asks the cloud providers' metadata addresses where it runs. No setting stops it.
    The folder lasts as long as this process, because Ray may create its token there and reads it only once.
    """
    home = tempfile.TemporaryDirectory(prefix="perennial-home-")
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}\n")
    Path(home.name, ".ray").mkdir()  # Ray refuses a link here
    for folder in ("", ".ray"):
        with suppress(OSError):
            for entry in (Path.home() / folder).iterdir():
                if not (link := Path(home.name, folder, entry.name)).exists():
                    link.symlink_to(entry)
    return home
