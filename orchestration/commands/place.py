"""Decides where a command runs."""

from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.execute import Executor
from orchestration.storage.store import Location, Store


def executor_for(
    storage: Location, cluster: ClusterChoice, no_ray: bool | None = False, name: str | None = None
) -> Executor | Remote:
    """The cluster, if one is chosen or up, and otherwise this machine."""
    found = find_cluster(cluster, no_ray, name)
    return Remote(found, storage) if found else Executor(Store(storage), no_ray)
