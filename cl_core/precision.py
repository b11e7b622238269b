"""Number formats, and what each device can do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def to_float64(tensor: Tensor) -> Tensor:
    """Statistics are summed in float64. Apple's GPUs have none, so theirs move to the CPU."""
    return (tensor.cpu() if tensor.device.type == "mps" else tensor).double()


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "bf16"


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """Whether CUDA may round the factors of float32 matrix products to 10 bits. It holds for the whole process."""
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
