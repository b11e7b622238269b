"""`perennial predict`: label images with an exported model."""

import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_core.data.indexing.walking import UNDECODED_IMAGES, walk
from cl_core.data.sources.listing import is_manifest
from cl_core.data.sources.manifest import images_listed_in
from cl_core.data.text import printable
from cl_core.errors import InputError
from orchestration.config.layers import Overrides
from orchestration.console.formats import csv_table
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath, replace_file, require_replaceable

if TYPE_CHECKING:
    from torch import Tensor

    from orchestration.model.predictor import Predictor

_COLUMNS = ["path", "label", "probability"]


def predict(
    model: AnyPath,
    images: AnyPath | Iterable[AnyPath],
    overrides: Overrides = (),
    *,
    top_k: int = 1,
    reject: float | None = None,
    csv: AnyPath | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Label files, folders and manifests: for each image, `top_k` rows of `path`, `label` and `probability`.

    With `reject`, rows also have `novelty`, and the label is None where an image is stranger than all but about that
    share of the known classes' images. Images that cannot be read raise `InputError` once all others are written.
    A `csv` file with other contents is replaced only with `overwrite`.
    """
    find_model(model)
    listed = images if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    paths = [file for given in listed for file in files_of(given)]
    columns = _COLUMNS if reject is None else [*_COLUMNS, "novelty"]
    if csv:
        require_replaceable(csv, _as_csv([], columns), "prediction with these options", "--csv", overwrite=overwrite)
    # After those checks, since PyTorch takes seconds.
    from cl_core.data.loader import in_threads
    from orchestration.model.predictor import BATCH_SIZE, Predictor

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
            if csv and not number:  # most other contents show in the first rows, long before the work is done
                require_replaceable(
                    csv, _as_csv(rows, columns), "prediction with these answers", "--csv", overwrite=overwrite
                )
            bar("Labelling", number * BATCH_SIZE, len(paths))
    with Terminal() as terminal:
        if csv:
            replace_file(csv, _as_csv(rows, columns), overwrite=overwrite)
            unknown = len({row["path"] for row in rows if row["label"] is None})
            withheld = f", {unknown} of them as unknown" if unknown else ""
            terminal.say(f"Labelled {len(paths) - len(problems)} images into {csv}{withheld}")
        elif rows:
            for line in [columns, *_cells(rows, columns, "(unknown)")]:
                terminal.say("  ".join(map(printable, line)))
    if problems:
        raise InputError("\n  ".join([f"{len(problems)} of {len(paths)} images were left out:", *problems]))
    return rows


def _pixels_or_problem(predictor: "Predictor", path: Path) -> "Tensor | str":
    try:
        return predictor.pixels(path)
    except InputError as error:
        return printable(str(error))


def _cells(rows: list[dict[str, Any]], columns: list[str], withheld: str) -> list[list[str]]:
    return [[row["path"], row["label"] or withheld, *(f"{row[name]:.6f}" for name in columns[2:])] for row in rows]


def _as_csv(rows: list[dict[str, Any]], columns: list[str]) -> bytes:
    return csv_table(columns, _cells(rows, columns, "")).encode(errors="surrogateescape")


def files_of(given: object) -> list[Path]:
    if not isinstance(given, str | os.PathLike):
        raise InputError("`predict` takes paths. For images in memory, use perennial.load(MODEL).predict(IMAGES).")
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not os.access(path, os.F_OK):
        raise InputError(f"{given} does not exist.")
    if is_manifest(path):
        return images_listed_in(path)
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
