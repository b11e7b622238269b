"""Number formats, and what each device can do."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def to_float64(tensor: Tensor) -> Tensor:
    """Statistics are summed in float64. Apple's GPUs have none, so theirs move to the CPU."""
    return (tensor.cpu() if tensor.device.type == "mps" else tensor).double()


def keep_tf32_out_of_convolutions() -> None:
    """PyTorch lets cuDNN round to TF32 by default, as in a patch embedding. It holds for the whole process."""
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """Whether CUDA may round the factors of float32 products and convolutions to 10 bits, in the whole process."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
