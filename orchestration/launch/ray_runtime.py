"""Starts a Ray that stays on this machine, or joins a running one, and lists its nodes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cl_core.errors import InputError
from orchestration.devices import Node
from orchestration.launch.ray_workarounds import (
    agent_reaper,
    cuda_gpus,
    kuberay_config,
    loopback_environment,
    no_metadata_lookups,
    own_sigterm_handler,
    quiet_environment,
    ray_up_config,
    short_temp_folder,
    shut_down_with_all_workers,
    was_scaled_down,
)

_MOST_NODES_OF_A_KIND = 1000
"""KubeRay's default is 2³¹ − 1."""


def uses_running_ray() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def local_ray(machine: Node) -> Iterator[None]:
    """Start a Ray with this machine's devices, and end it afterwards."""
    with quiet_environment(), loopback_environment(), ExitStack() as after_shutdown:
        import ray

        try:
            with no_metadata_lookups() as resources, own_sigterm_handler():
                ray.init(
                    address="local",
                    num_cpus=machine.cores,
                    num_gpus=machine.gpus,
                    resources=resources,
                    object_store_memory=2**28,  # only jobs' descriptions pass through it
                    include_dashboard=False,
                    _temp_dir=short_temp_folder(),
                )
            after_shutdown.enter_context(agent_reaper())
            yield
        finally:
            shut_down_with_all_workers()


@contextmanager
def running_ray() -> Iterator[None]:
    """Join the running Ray."""
    with quiet_environment():
        import ray

        connected_here = not ray.is_initialized()
        try:
            if connected_here:
                with own_sigterm_handler():
                    ray.init()
        except Exception as error:
            raise InputError(
                f"RAY_ADDRESS is {os.environ['RAY_ADDRESS']}, but no Ray cluster answers there ({error}). "
                "Start it, or unset RAY_ADDRESS to run on this machine."
            ) from None
        try:
            yield
        finally:
            if connected_here:
                ray.shutdown()


def alive_nodes() -> list[Node]:
    import ray

    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def lost_node_count() -> int:
    import ray

    return sum(not (node["Alive"] or was_scaled_down(node)) for node in ray.nodes())


def listed_host_count() -> int:
    """How many hosts `ray up` was given. 1 for any other cluster."""
    config = ray_up_config()
    return 1 + config["max_workers"] if config.get("provider", {}).get("type") == "local" else 1


def promised_nodes() -> list[Node]:
    """The workers that a cloud's or KubeRay's autoscaler may start."""
    config = ray_up_config() or kuberay_config()
    if config.get("provider", {}).get("type", "local") == "local":
        return []
    kinds = [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]
    nodes = [
        _node({"memory": 2**40} | kind.get("resources", {}))
        for kind in kinds
        for _ in range(min(kind["max_workers"], _MOST_NODES_OF_A_KIND))
    ]
    return sorted(nodes, key=lambda node: -node.gpus)[: config["max_workers"]]


def _node(resources: dict[str, float]) -> Node:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Node(int(resources.get("CPU", 0)), cuda_gpus(resources), memory)
