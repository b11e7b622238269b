"""A released path. The code is in `ray_workarounds`."""

from orchestration.launch.ray_workarounds import file_rendezvous_config

QuietTorchConfig = file_rendezvous_config()
