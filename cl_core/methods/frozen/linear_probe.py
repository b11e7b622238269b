"""The frozen backbone with a head per task: what every prompt method has to beat."""

from cl_core.methods.contract import Method


class LinearProbe(Method):
    """The contract's defaults are exactly this method."""
