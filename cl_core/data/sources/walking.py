"""The released path of `cl_core.data.indexing.walking`."""

from cl_core.data.indexing.walking import Tree, walk

__all__ = ["Tree", "walk"]
