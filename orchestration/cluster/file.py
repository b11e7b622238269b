"""Decides whether a command is meant for a cluster, and says how to reach its hosts."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.cluster import RESULTS_FOLDER
from orchestration.config.yaml_text import read_yaml
from orchestration.launch.ray_runtime import uses_running_ray
from orchestration.launch.ray_workarounds import noted_head_state

ClusterChoice = str | os.PathLike[str] | None
"""A cluster file, `none`, or None to look for a `cluster.yaml` that is up."""
DEFAULT_FILE = Path("cluster.yaml")
SENT_TO = ".cluster"


@dataclass(frozen=True)
class ClusterFile:
    path: Path
    name: str
    head: str
    workers: list[str] | None
    """None where a cloud provides them."""
    auth: dict[str, Any]

    def ssh(self) -> list[str]:
        """The ssh command up to the host's name. It logs in as `ray up` does."""
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 15,
            "ServerAliveInterval": 10,
            "StrictHostKeyChecking": "accept-new",
            "LogLevel": "ERROR",
            "User": self.auth.get("ssh_user"),
            "ProxyCommand": self.auth.get("ssh_proxy_command"),
        }
        key = ["-i", str(Path(self.auth["ssh_private_key"]).expanduser())] if "ssh_private_key" in self.auth else []
        return ["ssh", *key, *(f"-o{name}={value}" for name, value in options.items() if value)]


def find_cluster(
    choice: ClusterChoice = None, no_ray: bool | None = False, name: str | None = None
) -> ClusterFile | None:
    """The cluster to use, or None for this machine.

    With the `name` of a run that was sent to a cluster before, finding none is an error unless that was chosen.
    """
    if no_ray and choice not in (None, "none"):
        raise InputError("--no-ray runs in this process, so it cannot use --cluster. Remove one of them.")
    if choice is None and (no_ray or uses_running_ray()):
        return None
    if (choice := choice or os.environ.get("PERENNIAL_CLUSTER")) == "none":
        return None
    found = _read(choice) if choice or DEFAULT_FILE.is_file() else None
    if found is None and name and os.path.isfile(note := RESULTS_FOLDER / name / SENT_TO):  # noqa: PTH113 (any name)
        raise InputError(
            f"{name} was last sent to the cluster of {note.read_text()}, which does not seem to be up. Start it with "
            "`ray up`, or name it with --cluster. `--cluster none` works on this machine, apart from what is there."
        )
    return found


def _read(choice: ClusterChoice) -> ClusterFile | None:
    path = Path(choice or DEFAULT_FILE)
    document = read_yaml(path)
    provider, name, auth = document.get("provider"), document.get("cluster_name"), document.get("auth") or {}
    if not (isinstance(provider, dict) and isinstance(name, str)):
        if choice:
            raise InputError(f"{path} is not a file for `ray up`: it needs cluster_name and provider.")
        return None
    if not choice and "clusters/install.sh" not in str(document.get("setup_commands")):  # another project's
        return None
    if "head_ip" not in provider:
        return _in_a_cloud(path, name)
    if not (choice or _is_up(name, provider["head_ip"])):
        return None
    head = provider.get("external_head_ip") or provider["head_ip"]
    return ClusterFile(path, name, head, list(provider.get("worker_ips") or []), auth)


def _is_up(name: str, head: str) -> bool:
    """Whether the cluster counts as up. Ray's note of its state is in the temporary folder, which a reboot may empty.

    Without that note, a file that names another machine still counts, so that nothing runs here by surprise.
    """
    state = noted_head_state(name, head)
    return state == "running" if state else head not in ("127.0.0.1", "localhost")


def _in_a_cloud(path: Path, name: str) -> ClusterFile:
    import yaml
    from ray.autoscaler import sdk

    try:
        head = sdk.get_head_node_ip(str(path))  # first, since the next call may create keys and roles
        return ClusterFile(path, name, head, None, sdk.bootstrap_config(yaml.safe_load(path.read_bytes()))["auth"])
    except Exception as error:  # each cloud's client has errors of its own
        raise InputError(f"The head of {path} was not found ({error}). Start it with: ray up {path}") from None
