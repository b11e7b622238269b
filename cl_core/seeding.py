"""Randomness as a function of what it is for, so that neither sharding nor resuming changes it.

PyTorch is imported only to seed it, so that data is read and cut into tasks without it.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch


def derive_seed(*purpose: int | str) -> int:
    digest = hashlib.blake2b(repr(purpose).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_for(*purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*purpose))


@contextmanager
def seeded(*purpose: int | str) -> Iterator[None]:
    """Seed PyTorch's CPU generator within the block, and leave the caller's random state as it was."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*purpose))
        yield


@contextmanager
def seeded_hook(device: "torch.device", *purpose: int | str) -> Iterator[None]:
    """The same for every generator that a method may use: also the device's, NumPy's and Python's."""
    import torch

    seed, on_gpu = derive_seed(*purpose), device.type == "cuda" and torch.cuda.is_initialized()
    numpy_state, python_state = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
