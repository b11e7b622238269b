"""The Grocery Store data set (Klasson, Zhang and Kjellström, 2019): phone photos of 81 products."""

from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import locate
from cl_core.data.benchmarks.shuffling import in_fixed_shuffle
from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable

COMMIT = "fc80ba90f803d79d0383df52c5a4ac5de99ff6fc"
ARCHIVE = Published(
    f"https://github.com/marcusklasson/GroceryStoreDataset/archive/{COMMIT}.zip",
    "files:8e273acd65d46cc70b77def3f7776826d98c2aa33a845831019502c067cc81ef",
)


def read(report: Report) -> ImageTable:
    root = locate(ARCHIVE, f"GroceryStoreDataset-{COMMIT}", "dataset", None, report) / "dataset"
    paths = [path for path in walk(root).images if path.startswith(("train/", "test/"))]
    labels, splits = ([path.split("/")[level] for path in paths] for level in (-2, 0))
    layout = "Grocery Store with its official split"
    return in_fixed_shuffle(tabulate(root, FileStore(root, paths), paths, labels, splits, layout=layout))
