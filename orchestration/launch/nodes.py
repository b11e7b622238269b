"""The nodes of a cluster that is already running: those that it has, and those that it can get."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestration.launch.layout import Node


def alive_nodes() -> list[Node]:
    import ray

    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def lost_node_count() -> int:
    import ray

    return sum(not node["Alive"] for node in ray.nodes())


def free_abandoned_devices() -> None:
    """Ray Train leaves its reservation behind if its job ends while it waits for nodes, and Ray then keeps it for ever.

    Only the reservations of Perennial's own ended jobs are removed, and only a `ray up` head has such jobs.
    """
    if not _launcher_config():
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


def listed_host_count() -> int:
    """How many hosts `ray up` was given. 1 for any other cluster."""
    config = _launcher_config()
    return 1 + config["max_workers"] if config.get("provider", {}).get("type") == "local" else 1


def promised_nodes() -> list[Node]:
    """The workers that a cloud's autoscaler may start."""
    config = _launcher_config()
    if config.get("provider", {}).get("type", "local") == "local":
        return []
    kinds = [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]
    nodes = [_node({"memory": 2**40} | kind.get("resources", {})) for kind in kinds for _ in range(kind["max_workers"])]
    return sorted(nodes, key=lambda node: -node.gpus)[: config["max_workers"]]


def _node(resources: dict[str, float]) -> Node:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


def _launcher_config() -> dict[str, Any]:
    """`ray up` leaves it on the head, and it stays there after `ray down`. So only our own node command trusts it."""
    if "PERENNIAL_NODE" not in os.environ:
        return {}
    try:
        return json.loads((Path.home() / "ray_bootstrap_config.yaml").read_text())
    except (OSError, ValueError):
        return {}
