"""Tells which tensors of a model still are the pretrained ones, and so need not be saved."""

import zlib

from torch import Tensor, nn


class Pretrained:
    """Parameters are known by identity, since wrapping a layer renames them. Buffers are known by name.

    Values are compared by checksum, because a change through `.data` leaves no other trace.
    """

    def __init__(self, model: nn.Module) -> None:
        state = model.state_dict(keep_vars=True)
        self._parameters = [(value, checksum(value)) for value in state.values() if isinstance(value, nn.Parameter)]
        self._buffers = {name: checksum(value) for name, value in state.items() if not isinstance(value, nn.Parameter)}

    def unchanged(self, model: nn.Module) -> set[str]:
        """The names in the model's state that are frozen and have their pretrained values."""
        checksums = {id(parameter): known for parameter, known in self._parameters}
        return {
            name
            for name, value in model.state_dict(keep_vars=True).items()
            if not value.requires_grad
            and (expected := checksums.get(id(value), self._buffers.get(name))) is not None
            and checksum(value) == expected
        }


def checksum(tensor: Tensor) -> int:
    """Of the values in float32, so that neither the run's device nor its precision changes it."""
    return zlib.crc32(tensor.detach().float().contiguous().cpu().numpy().data)
