"""Opens the kinds of image that a model takes in Python."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cl_core.data.decoding import Unreadable, as_rgb, decode
from cl_core.errors import InputError

AnyImage = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
"""A path, an encoded image, a PIL image, or a uint8 array of (height, width[, channels])."""


def listed(images: AnyImage | Iterable[AnyImage]) -> list[Any]:
    """One image or many, as a list."""
    if isinstance(images, np.ndarray):
        is_one = images.dtype.kind in "uif" and (images.ndim == 2 or (images.ndim == 3 and images.shape[-1] <= 4))
        return [images] if is_one else list(images)
    if isinstance(images, str | bytes | Image.Image) or not isinstance(images, Iterable):
        return [images]
    return list(images)


def opened(image: Any, name: str) -> Image.Image:
    """The image as 8-bit RGB. Messages call it `name`."""
    try:
        if isinstance(image, str | os.PathLike):
            with Path(image).open("rb") as file:
                return decode(file)
        if isinstance(image, bytes):
            return decode(io.BytesIO(image))
        if _holds_pixels(image):
            image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        if isinstance(image, Image.Image) and image.width and image.height:
            return as_rgb(image)
    except (OSError, ValueError, Unreadable) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    raise InputError(
        f"{name} must be a path, encoded bytes, a PIL image, or a uint8 array of (height, width[, channels])."
    )


def _holds_pixels(image: Any) -> bool:
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size):
        return False
    return image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4)
