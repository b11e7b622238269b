"""A released path. The code is in `ray_runtime`."""

from orchestration.launch.ray_runtime import local_ray as own_cluster

__all__ = ["own_cluster"]
