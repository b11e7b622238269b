"""Σ xxᵀ. It is symmetric, so a wide one is summed and stored as its upper half: a flat tensor of bands."""

import torch
from torch import Tensor

WIDEST_SQUARE = 4096
_BAND = 128


def products_of(rows: Tensor, others: Tensor | None = None) -> Tensor:
    """rowsᵀ·others, which must be symmetric, or rowsᵀ·rows."""
    others = rows if others is None else others
    if rows.shape[1] <= WIDEST_SQUARE:
        return rows.T @ others
    starts = range(0, rows.shape[1], _BAND)
    return torch.cat([(rows[:, start : start + _BAND].T @ others[:, start:]).flatten() for start in starts])


def compact(matrix: Tensor) -> Tensor:
    """A symmetric matrix in the form that `products_of` gives."""
    if len(matrix) <= WIDEST_SQUARE:
        return matrix
    return torch.cat([matrix[start : start + _BAND, start:].flatten() for start in range(0, len(matrix), _BAND)])


def square(products: Tensor, width: int, columns: int | None = None) -> Tensor:
    """A new matrix of them, (width, width), or of its first so many `columns`."""
    columns = columns or width
    if products.ndim == 2:
        return products[:, :columns].clone()
    matrix, offset = products.new_empty(width, columns), 0
    for start in range(0, columns, _BAND):
        band = products[offset : offset + min(_BAND, width - start) * (width - start)].view(-1, width - start)
        matrix[start : start + _BAND, start:] = band[:, : columns - start]
        matrix[start:, start : start + _BAND] = band[: columns - start].T
        offset += band.numel()
    return matrix
