"""Randomness as a function of what it is for, so that neither sharding nor resuming changes it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*purpose: int | str) -> int:
    digest = hashlib.blake2b(repr(purpose).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_for(*purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*purpose))


@contextmanager
def seeded(*purpose: int | str, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch's CPU generator, and a CUDA `device`'s, within the block. The caller's random state is restored."""
    on_gpu = device is not None and device.type == "cuda" and torch.cuda.is_initialized()
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(derive_seed(*purpose))
        if on_gpu:
            torch.cuda.manual_seed(derive_seed(*purpose))
        yield
