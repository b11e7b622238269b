"""CUB-200-2011 (Wah et al., 2011): 200 species of birds, with an official split."""

from pathlib import Path

from cl_core.data.benchmarks.class_texts import with_class_texts
from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import locate
from cl_core.data.indexing.columns import tabulate
from cl_core.data.progress import Report
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

ARCHIVE = Published(
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
    "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
    1_150_585_339,
    mirrors=("https://s3.amazonaws.com/fast-ai-imageclas/CUB_200_2011.tgz",),
)
_PATHS, _IS_TRAINING = "images.txt", "train_test_split.txt"


def read(copy: Path | None, report: Report) -> ImageTable:
    root = locate(ARCHIVE, "CUB_200_2011", _IS_TRAINING, copy, report)
    files, flags = _by_image_id(root / _PATHS), _by_image_id(root / _IS_TRAINING)
    if files.keys() != flags.keys() or not set(flags.values()) <= {"0", "1"}:
        raise InputError(f"{root / _IS_TRAINING} should give 0 or 1 for each image of {_PATHS}. Restore both.")
    splits = {files[image]: "train" if flag == "1" else "test" for image, flag in flags.items()}
    paths = sorted(splits)
    labels = [path.partition("/")[0] for path in paths]
    store, layout = FileStore(root / "images", paths), "CUB-200-2011 with its official split"
    return with_class_texts(tabulate(root, store, paths, labels, [splits[path] for path in paths], layout=layout))


def _by_image_id(file: Path) -> dict[str, str]:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
        return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())
    except (OSError, ValueError):
        raise InputError(
            f"{file} should list an image's number and a value on each line. Restore it from {ARCHIVE.name}."
        ) from None
