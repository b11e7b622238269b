"""Released paths. The code is in `orchestration.devices`."""

from orchestration.devices import device_here, this_machine

__all__ = ["device_here", "this_machine"]
