"""Omniglot's first small background set (Lake, Salakhutdinov and Tenenbaum, 2015): 136 characters by 20 drawers."""

from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import locate
from cl_core.data.benchmarks.shuffling import in_fixed_shuffle
from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable

ARCHIVE = Published(
    "https://raw.githubusercontent.com/brendenlake/omniglot/057f034baf2ecb8530bc5710e5a23584d2a519cc/"
    "python/images_background_small1.zip",
    "sha256:f38eb80f801274ac2b4dff5b24289016bfaba4a7d5bb50deebf27104ad6cb8a4",
    1_319_022,
)
_LAST_TRAINING_DRAWER = 15


def read(report: Report) -> ImageTable:
    root = locate(ARCHIVE, "images_background_small1", "*/character01", None, report)
    paths = walk(root).images  # such as Greek/character01/0394_07.png, by drawer 7
    labels = ["_".join(path.split("/")[:2]) for path in paths]
    drawers = [int(path.removesuffix(".png").rpartition("_")[2]) for path in paths]
    splits = ["train" if drawer <= _LAST_TRAINING_DRAWER else "test" for drawer in drawers]
    layout = "Omniglot, split by drawer"
    return in_fixed_shuffle(tabulate(root, FileStore(root, paths), paths, labels, splits, layout=layout))
