"""Moves tensors to a device without making the host wait for it."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, which on CUDA would first wait for all queued work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class DeviceCopies:
    """Converts each named tensor once, and again only when it is replaced or written to."""

    def __init__(self) -> None:
        self._copies: dict[str, tuple[Tensor, object, Tensor]] = {}

    def of(self, tensors: dict[str, Tensor], name: str, like: Tensor) -> Tensor:
        """`tensors[name]` with the device and dtype of `like`."""
        tensor = tensors[name]
        key, known = (tensor._version, like.device, like.dtype), self._copies.get(name)
        if known is None or known[0] is not tensor or known[1] != key:
            self._copies[name] = known = tensor, key, tensor.to(like)
        return known[2]
