"""Lets `cluster.yaml` work unedited. Ray's local provider needs a user name, and a YAML file cannot know yours."""

import getpass
from typing import Any

from ray.autoscaler._private.local.config import prepare_local
from ray.autoscaler._private.local.node_provider import LocalNodeProvider


class Hosts(LocalNodeProvider):
    """Turns the file into an ordinary one for the `local` provider, which is all that Ray then sees."""

    @staticmethod
    def fillout_available_node_types_resources(cluster_config: dict[str, Any]) -> dict[str, Any]:
        placeholders = ("available_node_types", "head_node_type", "head_node", "worker_nodes")
        config = {key: value for key, value in cluster_config.items() if key not in placeholders}
        config["provider"] = {key: value for key, value in config["provider"].items() if key != "module"}
        config["provider"]["type"] = "local"
        config["auth"] = {"ssh_user": getpass.getuser(), **config["auth"]}
        config["max_workers"] = min(config["max_workers"], len(config["provider"]["worker_ips"]))
        defaults = {"docker": {}, "cluster_synced_files": [], "upscaling_speed": 256, "idle_timeout_minutes": 5}
        return prepare_local(defaults | config)[0]
