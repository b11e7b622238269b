"""`perennial predict`: label images with an exported model."""

import os
import sys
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
from orchestration.model.predictor import BATCH_SIZE, Predictor
from orchestration.storage.outputs import AnyPath, replace_file, require_replaceable

_COLUMNS = ["path", "label", "probability"]


def predict(
    model: AnyPath,
    images: AnyPath | Iterable[AnyPath],
    overrides: Overrides = (),
    *,
    top_k: int = 1,
    reject: float | None = None,
    csv: AnyPath | None = None,
) -> list[dict[str, Any]]:
    """Label the images in files and folders: `top_k` rows of `path`, `label` and `probability` each, best first.

    With `reject`, rows also have `novelty`, and the label is None where an image is stranger than all but about that
    share of the known classes' images. Images that cannot be read raise `InputError` once all others are written.
    """
    paths = [
        file for given in ([images] if isinstance(images, str | os.PathLike) else images) for file in _files(given)
    ]
    if csv:
        require_replaceable(csv, ",".join(_COLUMNS).encode(), "prediction", "--csv")
    predictor, rows, problems = Predictor(model, overrides), list[dict[str, Any]](), []
    predictor.check(top_k, reject)
    if not predictor.calibrated:
        print(f"note: the probabilities are not calibrated: {predictor.why_uncalibrated}.", file=sys.stderr)
    with ProgressBar() as bar:
        batches = [paths[start : start + BATCH_SIZE] for start in range(0, len(paths), BATCH_SIZE)]
        decoded = in_threads(partial(_pixels_or_problem, predictor), batches, predictor.spare_cores)
        for number, (batch, found) in enumerate(zip(batches, decoded, strict=True)):
            pixels = {path: each for path, each in zip(batch, found, strict=True) if not isinstance(each, str)}
            problems += [each for each in found if isinstance(each, str)]
            answers = predictor.rows(list(pixels.values()), top_k, reject) if pixels else []
            rows += [{"path": str(path)} | row for path, best in zip(pixels, answers, strict=True) for row in best]
            bar("Labelling", number * BATCH_SIZE, len(paths))
    _write(rows, _COLUMNS if reject is None else [*_COLUMNS, "novelty"], csv, len(paths) - len(problems))
    if problems:
        raise InputError("\n  ".join([f"{len(problems)} of {len(paths)} images were left out:", *problems]))
    return rows


def _pixels_or_problem(predictor: Predictor, path: Path) -> Tensor | str:
    try:
        return predictor.pixels(path)
    except InputError as error:
        return printable(str(error))


def _write(rows: list[dict[str, Any]], columns: list[str], csv: AnyPath | None, images: int) -> None:
    withheld = "" if csv else "(unknown)"
    cells = [[row["path"], row["label"] or withheld, *(f"{row[name]:.6f}" for name in columns[2:])] for row in rows]
    with Terminal() as terminal:
        if csv:
            replace_file(csv, csv_table(columns, cells).encode(errors="surrogateescape"))
            unknown = len({row["path"] for row in rows if row["label"] is None})
            terminal.say(
                f"Labelled {images} images into {csv}" + (f", {unknown} of them as unknown" if unknown else "")
            )
        for line in () if csv else cells:
            terminal.say("  ".join(map(printable, line)))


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
