"""Checks, before training on several hosts, that each can use its GPUs, the storage, the data and the backbone."""

import uuid
from contextlib import suppress
from typing import Any

from cl_core.errors import InputError
from orchestration.devices import require_usable_gpus
from orchestration.launch.ray_workarounds import cuda_gpus
from orchestration.launch.training_job import TrainingJob
from orchestration.storage.folder import Folder

_FIXES = {
    "storage": "Every node must read and write the same storage: a folder that all mount, or s3://bucket/prefix "
    "with credentials on each node. For `ray up`, it is set in the cluster file's setup_commands.",
    "data": "Copy a folder to all nodes with `perennial upload FOLDER`, or name one that all of them mount.",
    "backbone": "Let the node download it, or copy it to all nodes with `perennial upload FOLDER`.",
}


def check_other_nodes(jobs: list[TrainingJob], storage: Folder) -> None:
    """Probe each node. This also makes it download what it lacks, once, before workers would wait for it."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    if cuda_gpus(next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)):
        require_usable_gpus(jobs[0].config["device"])
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others:
        return
    inputs = {repr((job.config["data"], job.config["backbone"])): job.config for job in jobs}
    expected = [
        (config, {what: _fingerprint(what, config) for what in ("data", "backbone")}) for config in inputs.values()
    ]
    probes = storage / ".probes" / uuid.uuid4().hex
    probes.write("driver", b"")
    probe = ray.remote(num_cpus=0, max_retries=0)(_problem_here)
    try:
        pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others]
        devices = [jobs[0].config["device"] if cuda_gpus(node["Resources"]) else "cpu" for node in others]
        answers = [
            probe.options(scheduling_strategy=where).remote(probes, expected, device)
            for where, device in zip(pinned, devices, strict=True)
        ]
        for node, answer in zip(others, answers, strict=True):
            try:
                problem = ray.get(answer)
            except ray.exceptions.RayTaskError as error:
                problem = f"cannot run Perennial: {error.cause!r}. Run `ray up` again, to install it there."
            except ray.exceptions.RayError:  # the node has gone, and is no longer ours to check
                continue
            if problem:
                raise InputError(f"The node {node['NodeManagerAddress']} {problem}")
    finally:
        probes.delete_tree()


def fetch_inputs(config: dict[str, Any]) -> None:
    """Download what this node lacks. One that an autoscaler has started since the check has nothing yet."""
    with suppress(Exception):  # training meets the same error and records it, while Ray would retry this for ever
        for what in ("data", "backbone"):
            _fingerprint(what, config)


def _problem_here(probes: Folder, expected: list[tuple[dict[str, Any], dict[str, str]]], device: str) -> str | None:
    try:
        require_usable_gpus(device)
    except InputError as error:
        return f"cannot train: {error}"
    storage = Folder(probes.location)
    try:
        if not probes.has("driver"):
            return f"does not see what the head writes to {storage.local or storage}. {_FIXES['storage']}"
        probes.write(uuid.uuid4().hex, b"")
    except OSError as error:
        return f"cannot use the storage {storage.local or storage} ({error}). {_FIXES['storage']}"
    for config, fingerprints in expected:
        for what, fingerprint in fingerprints.items():
            try:
                if _fingerprint(what, config) != fingerprint:
                    return f"has another copy of the {what} than the head. {_FIXES[what]}"
            except InputError as error:
                return f"cannot read the {what}: {error} {_FIXES[what]}"
    return None


def _fingerprint(what: str, config: dict[str, Any]) -> str:
    from cl_core.data.scenario import DataSettings
    from cl_core.data.sources import open_source
    from cl_core.models.loading import BackboneSettings, backbone_fingerprint

    if what == "data":
        return open_source(DataSettings(**config["data"])).fingerprint
    return backbone_fingerprint(BackboneSettings(**config["backbone"]))
