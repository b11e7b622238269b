"""What `mlflow.pyfunc.load_model` calls."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cl_core.data.decoding import as_rgb, decode
from cl_core.errors import InputError
from orchestration.model.exported import Predictor, open_image


class _Model:
    def __init__(self, path: str) -> None:
        self._predictor = Predictor(path)

    def predict(self, model_input: Any) -> Any:
        """Paths, encoded images or uint8 arrays, in a list or a frame's first column, to `label` and `probability`."""
        import pandas

        if isinstance(model_input, str | os.PathLike | bytes | Image.Image):
            model_input = [model_input]
        if isinstance(model_input, np.ndarray) and model_input.ndim == 3 and model_input.shape[-1] in (3, 4):
            model_input = [model_input]
        items = list(model_input.iloc[:, 0] if isinstance(model_input, pandas.DataFrame) else model_input)
        rows = []
        for start in range(0, len(items), 32):
            pixels = [self._predictor.pixels(_as_image(item)) for item in items[start : start + 32]]
            rows += [best for (best,) in self._predictor.top(pixels)]
        return pandas.DataFrame(rows, columns=["label", "probability"])


def _as_image(item: Any) -> Image.Image:
    if isinstance(item, str | os.PathLike):
        return open_image(Path(item))
    if isinstance(item, bytes):
        return decode(io.BytesIO(item))
    if isinstance(item, Image.Image):
        return as_rgb(item)
    if not (isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.ndim in (2, 3)):
        raise InputError("An image must be a path, encoded bytes, or a uint8 array of (height, width[, channels]).")
    return as_rgb(Image.fromarray(item))


def _load_pyfunc(path: str) -> _Model:
    return _Model(path)
