"""Gives a benchmark's images one fixed shuffle, so that the first few of a class are a fair sample of it."""

from dataclasses import replace

from cl_core.data.cache import cache_key
from cl_core.data.table import ImageTable


def in_fixed_shuffle(table: ImageTable) -> ImageTable:
    """By file name, neighbours are frames of one video or photos of one shelf."""
    names = zip(table.labels.tolist(), table.names, strict=True)
    return replace(table, names=[cache_key(label, name) for label, name in names])
