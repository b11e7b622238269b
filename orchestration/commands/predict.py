"""`perennial predict`: label images with an exported model."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from cl_core.data.indexing.walking import UNDECODED_IMAGES, walk
from cl_core.data.loader import in_threads
from cl_core.data.text import printable
from cl_core.errors import InputError
from orchestration.config.layers import Overrides
from orchestration.console.formats import csv_table
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.exported import Predictor, open_image
from orchestration.storage.outputs import AnyPath, replace_file

_BATCH = 32
_COLUMNS = ["path", "label", "probability"]


def predict(
    model: AnyPath,
    images: AnyPath | Iterable[AnyPath],
    overrides: Overrides = (),
    *,
    top_k: int = 1,
    csv: AnyPath | None = None,
) -> list[dict[str, Any]]:
    """Label the images in files and folders: `top_k` rows of `path`, `label` and `probability` each, best first.

    Images that cannot be read raise `InputError` once all others are labelled and written.
    """
    paths = [
        file for given in ([images] if isinstance(images, str | os.PathLike) else images) for file in _files(given)
    ]
    if top_k < 1:
        raise InputError(f"--top-k is {top_k}, but it should be at least 1.")
    if csv and (Path(csv).is_dir() or not os.access(Path(csv).parent, os.W_OK)):
        raise InputError(f"{csv} cannot be written. Name a file in a folder that exists.")
    if csv and Path(csv).is_file() and Path(csv).stat().st_size and not _is_ours(Path(csv)):
        raise InputError(
            f"{csv} is not an earlier prediction, and would be overwritten. Name another file after --csv."
        )
    predictor, rows, problems = Predictor(model, overrides), list[dict[str, Any]](), []
    with ProgressBar() as bar:
        batches = [paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH)]
        decoded = in_threads(partial(_pixels_or_problem, predictor), batches, predictor.spare_cores)
        for number, (batch, found) in enumerate(zip(batches, decoded, strict=True)):
            pixels = {path: each for path, each in zip(batch, found, strict=True) if not isinstance(each, str)}
            problems += [each for each in found if isinstance(each, str)]
            for path, best in zip(pixels, predictor.top(list(pixels.values()), top_k) if pixels else (), strict=True):
                rows += [{"path": str(path), "label": label, "probability": chance} for label, chance in best]
            bar("Labelling", number * _BATCH, len(paths))
    cells = [[row["path"], row["label"], f"{row['probability']:.6f}"] for row in rows]
    with Terminal() as terminal:
        if csv:
            replace_file(csv, csv_table(_COLUMNS, cells).encode(errors="surrogateescape"))
            terminal.say(f"Labelled {len(paths) - len(problems)} images into {csv}")
        for line in () if csv else cells:
            terminal.say("  ".join(map(printable, line)))
    if problems:
        raise InputError("\n  ".join([f"{len(problems)} of {len(paths)} images were left out:", *problems]))
    return rows


def _pixels_or_problem(predictor: Predictor, path: Path) -> Tensor | str:
    try:
        return predictor.pixels(open_image(path))
    except InputError as error:
        return printable(str(error))


def _is_ours(file: Path) -> bool:
    with file.open("rb") as content:
        return content.readline(100).strip() == ",".join(_COLUMNS).encode()


def _files(given: AnyPath) -> list[Path]:
    path = Path(given)
    if not path.exists():
        raise InputError(f"{given} does not exist.")
    if not path.is_dir():
        return [path]
    tree = walk(path)
    undecoded = [
        file for file in tree.other_files if file.lower().endswith(UNDECODED_IMAGES)
    ]  # to be named, not missed
    files = [path / file for file in tree.images + undecoded]
    if not files:
        raise InputError(f"{given} holds no image.")
    return files
