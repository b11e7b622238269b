"""Unit vectors that are orthogonal to earlier ones."""

from collections.abc import Sequence

import torch
from torch import Tensor


def orthonormal_after(earlier: Sequence[Tensor], like: Tensor) -> Tensor:
    """Random rows (count, D) on the CPU, to replace `like`. Past D in all, they avoid only the latest that fit."""
    count, width = like.shape
    rows = torch.cat([torch.zeros(0, width), *(part.cpu() for part in earlier)]).double()
    for drawn in torch.randn(count, width, dtype=torch.float64).split(width):
        rows = torch.cat([rows, orthonormal_tail(torch.cat([rows, drawn])[-width:], len(drawn))])
    return rows[-count:].to(like.dtype)


def orthonormal_tail(rows: Tensor, count: int) -> Tensor:
    """Gram–Schmidt: the last `count` of the rows (..., m, size), of unit length and orthogonal to all before them."""
    basis, triangle = torch.linalg.qr(rows.cpu().double().mT)
    signs = triangle.diagonal(dim1=-2, dim2=-1).sign()
    return (basis.mT * signs[..., None])[..., -count:, :]


def free_directions(products: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """The left singular vectors and values of (I − MMᵀ)·S.

    They are sought within M's complement, so that those of value zero are orthogonal to M too.
    """
    complement = torch.linalg.qr(basis, mode="complete").Q[:, basis.shape[1] :]
    left, values, _ = torch.linalg.svd(complement.T @ products, full_matrices=False)
    vectors = complement @ left
    return vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign(), values  # solvers differ in signs
