"""The released path of `cl_core.data.indexing.folders`."""

from cl_core.data.indexing.folders import read_folders
from cl_core.data.indexing.split_names import Parts
from cl_core.data.indexing.walking import UNDECODED_IMAGES

__all__ = ["UNDECODED_IMAGES", "Parts", "read_folders"]
