"""The base of every method's settings. Like them, it needs no PyTorch."""

from cl_core.settings import Settings, Temperature


class MethodSettings(Settings):
    name: str
    """A built-in method, or yours as `package.module:Class`."""
    temperature: Temperature = 1.0
    """Logits are divided by this."""

    def keeps_accuracy_in_bf16(self) -> bool:
        """Whether that has been measured. Only then does `train.precision=auto` choose bf16 on a processor."""
        return False
