"""Opens the kinds of image that a model takes in Python."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cl_core.data.decoding import Unreadable, as_rgb, decode
from cl_core.data.pixel_ranges import PixelRanges
from cl_core.errors import InputError

AnyImage = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
"""A path, an encoded image, a PIL image, or an array of (height, width[, channels])."""


def listed(images: AnyImage | Iterable[AnyImage]) -> list[Any]:
    """One image or many, as a list."""
    if isinstance(images, np.ndarray):
        is_one = images.dtype.kind in "uif" and (images.ndim == 2 or (images.ndim == 3 and images.shape[-1] <= 4))
        if images.ndim == 3 and len(images) == 3 and not is_one:
            raise InputError(
                f"An array of {images.shape} may be one image with its channels first, or three grey ones. "
                "Pass `array.transpose(1, 2, 0)` or `list(array)`."
            )
        return [images] if is_one else list(images)
    if isinstance(images, str | bytes | Image.Image) or not isinstance(images, Iterable):
        return [images]
    return list(images)


def opened(image: Any, name: str, ranges: PixelRanges = None) -> Image.Image:
    """The image as 8-bit RGB, given the model's pixel ranges. Messages call it `name`."""
    try:
        if isinstance(image, str | os.PathLike):
            with Path(image).open("rb") as file:
                return decode(file if file.seekable() else io.BytesIO(file.read()), ranges)
        if isinstance(image, bytes):
            return decode(io.BytesIO(image), ranges)
        if _holds_pixels(image, ranges) or (isinstance(image, Image.Image) and image.width and image.height):
            return as_rgb(image, ranges)
    except (OSError, ValueError, Unreadable) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    raise InputError(
        f"{name} must be a path, encoded bytes, a PIL image, or a uint8 array of (height, width[, channels]). "
        "16-bit arrays are read too, and wider or float ones if the model learned from such images."
    )


def _holds_pixels(image: Any, ranges: PixelRanges) -> bool:
    if not (isinstance(image, np.ndarray) and image.size and image.dtype.kind in "uif"):
        return False
    # Without a range to go by, floats are more likely normalised already than pixels.
    kind = "float" if image.dtype.kind == "f" else "integer"
    is_known = (image.dtype.kind == "u" and image.itemsize <= 2) or kind in (ranges or {})
    return is_known and (image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4))
