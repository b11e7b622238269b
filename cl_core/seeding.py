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
def seeded(*purpose: int | str) -> Iterator[None]:
    """Seed PyTorch's CPU generator within the block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*purpose))
        yield
