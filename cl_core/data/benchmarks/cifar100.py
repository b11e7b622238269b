"""CIFAR-100 (Krizhevsky, 2009): three pickles, which are converted once into the cache."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from cl_core.data.benchmarks.archives import files_in
from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import archive_of
from cl_core.data.cache import cache_key, stamp
from cl_core.data.indexing.columns import tabulate
from cl_core.data.progress import Report
from cl_core.data.stores import PackedStore, packed_folder
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

ARCHIVE = Published(
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    "sha256:85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    169_001_437,
    mirrors=(
        "https://huggingface.co/datasets/nakroy/cifar100-python/resolve/201a32345d2c6b970e1a36c582930c83e09c96d2/"
        "cifar-100-python.tar.gz",
        "https://zenodo.org/records/10089977/files/cifar-100-python.tar.gz",
    ),
)
_TOP = "cifar-100-python"
_SPLITS = ("train", "test")
_PICKLES = (*_SPLITS, "meta")
_PPM_HEADER = b"P6 32 32 255\n"


def is_copy(path: Path) -> bool:
    return path.name == ARCHIVE.name or (path / ARCHIVE.name).is_file() or _unpacked(path) is not None


def read(copy: Path | None, report: Report) -> ImageTable:
    unpacked = _unpacked(copy) if copy else None

    def convert(draft: Path) -> None:
        pickles = _from_folder(unpacked) if unpacked else _from_archive(archive_of(ARCHIVE, copy, report), report)
        try:
            _pack(dict(pickles), draft)
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, EOFError, pickle.PickleError) as error:
            raise InputError(f"{copy or ARCHIVE.name} is not CIFAR-100's Python version: {error}.") from None

    origin = [stamp((unpacked / name).resolve()) for name in _PICKLES] if unpacked else [ARCHIVE.checksum]
    folder = packed_folder(cache_key(*origin), convert, adopt=_is_complete)
    index = json.loads((folder / "index.json").read_bytes())
    store = PackedStore.at(folder, [(f"CIFAR-100's {split}", index["splits"].count(split)) for split in _SPLITS])
    return tabulate("cifar100", store, **index, layout="CIFAR-100 with its official split")


def _is_complete(folder: Path) -> bool:
    try:
        rows = len(json.loads((folder / "index.json").read_bytes())["paths"])
        offsets = np.arange(rows + 1) * (len(_PPM_HEADER) + 3 * 32 * 32)
        has_all_pixels = (folder / "images.bin").stat().st_size == offsets[-1]
        return has_all_pixels and np.array_equal(PackedStore.at(folder, []).offsets, offsets)
    except (OSError, ValueError, EOFError):
        return False


def _unpacked(copy: Path) -> Path | None:
    return next((folder for folder in (copy / _TOP, copy) if all((folder / n).is_file() for n in _PICKLES)), None)


def _from_folder(folder: Path) -> Iterator[tuple[str, Any]]:
    for name in _PICKLES:
        with (folder / name).open("rb") as file:
            yield name, _ArraysOnly(file).load()


def _from_archive(archive: Path, report: Report) -> Iterator[tuple[str, Any]]:
    for path, content, done, total in files_in(archive):
        if (name := path.removeprefix(f"{_TOP}/")) in _PICKLES:
            yield name, _ArraysOnly(content).load()
        report(f"Unpacking {archive.name}", done, total)


class _ArraysOnly(pickle.Unpickler):
    """Builds plain values and arrays and runs no other code, since an unpacked copy has no checksum to hold it to."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "_codecs.encode": str.encode,
        }
        if (key := f"{module}.{name}".replace("._core.", ".core.")) not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[key]


def _pack(pickles: dict[str, Any], folder: Path) -> None:
    classes = pickles["meta"]["fine_label_names"]
    index: dict[str, list[str]] = {"paths": [], "labels": [], "splits": [], "classes": classes}

    def images() -> Iterator[bytes]:
        for split in _SPLITS:
            part = pickles[split]
            for name, label, planes in zip(part["filenames"], part["fine_labels"], part["data"], strict=True):
                index["paths"].append(name)
                index["labels"].append(classes[label])
                index["splits"].append(split)
                yield _PPM_HEADER + planes.reshape(3, 32 * 32).T.tobytes()

    folder.mkdir()
    PackedStore.pack(folder, images())
    (folder / "index.json").write_text(json.dumps(index))
