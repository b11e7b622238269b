"""Chooses the directions that old tasks use, and builds the projector onto the rest."""

import math

import numpy as np
import torch
from torch import Tensor

from cl_core.methods.cpg.settings import Rule

NOISE_FLOOR = 1e-10
"""Values below this share of the largest are rounding noise, which differs with the number of workers."""


def protected_rank(spectrum: np.ndarray, rule: Rule, alpha: float, energy: float) -> int:
    """How many leading directions of a descending spectrum are protected. The others form the null space."""
    nonzero = spectrum[spectrum > NOISE_FLOOR * spectrum[0]]
    if not len(nonzero):
        return 0
    match rule:
        case "knee":
            rank = _knee(spectrum)
        case "alpha":
            rank = int(np.sum(spectrum >= alpha * nonzero[-1]))
        case "alpha-released":
            rank = int(np.sum(spectrum > math.floor(alpha) * spectrum[-1]))
        case "energy":
            beyond = np.cumsum(nonzero[::-1])[::-1]
            rank = int(np.sum(beyond > (1 - energy) * beyond[0]))
    return min(rank, len(nonzero))


def _knee(spectrum: np.ndarray) -> int:
    """Where the second difference is largest. Long spectra are smoothed, and their ends left out."""
    size, margin = len(spectrum), 0
    if size < 3:
        return 1
    if size >= 128:
        from scipy.ndimage import gaussian_filter1d

        spectrum, margin = gaussian_filter1d(spectrum, sigma=10), math.floor(0.015 * size)
    bends = np.diff(spectrum, n=2)
    return 1 + margin + int(np.argmax(bends[margin : len(bends) - margin]))


def decompose(covariances: Tensor) -> tuple[np.ndarray, Tensor]:
    """Descending spectra (blocks, n), and their directions as columns (blocks, n, n)."""
    values, vectors = torch.linalg.eigh(covariances)
    return values.flip(-1).clamp(min=0).numpy(), vectors.flip(-1)


def null_projector(directions: Tensor, rank: int, *, unit_norm: bool) -> Tensor:
    """H = ṼṼᵀ over all but the first `rank` directions; with `unit_norm`, divided by its Frobenius norm."""
    free = directions[:, rank:]
    projector = free @ free.T
    return projector / math.sqrt(max(1, free.shape[1])) if unit_norm else projector


def relax(projector: Tensor, eta: float) -> Tensor:
    """Blend a projector (blocks, M, M) with the identity: 1 protects old tasks fully, 0 not at all."""
    identity = torch.eye(projector.shape[-1], dtype=projector.dtype, device=projector.device)
    return eta * projector + (1 - eta) * identity
