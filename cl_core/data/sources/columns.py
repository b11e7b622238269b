"""The released path of `cl_core.data.indexing.columns`."""

from cl_core.data.indexing.columns import HEADINGS, find_column, plain_heading, tabulate
from cl_core.data.indexing.split_names import SPLITS

__all__ = ["HEADINGS", "SPLITS", "find_column", "plain_heading", "tabulate"]
