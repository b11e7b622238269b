"""Decodes an image file into what a viewer shows: upright 8-bit RGB, on white where it is transparent."""

import re
import sys
import warnings
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

MOST_PIXELS = 80_000_000
_EXTENSIONS_OF_FORMAT = {
    "JPEG": ".jfif .jpe .jpeg .jpg",
    "PNG": ".png",
    "PPM": ".pbm .pgm .pnm .ppm",
    "WEBP": ".webp",
    "BMP": ".bmp",
    "GIF": ".gif",
    "TIFF": ".tif .tiff",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
    "JPEG2000": ".j2k .jp2 .jpf .jpx",
}
EXTENSIONS = tuple(" ".join(_EXTENSIONS_OF_FORMAT.values()).split())
_FORMATS = tuple(_EXTENSIONS_OF_FORMAT)
_ALMOST_BLACK = 16
"""Of 255. It is also the ratio between the ranges of 8, 12 and 16 bits."""
_SCALING = "scaling"

register_heif_opener()


class Unreadable(Exception):
    """An image cannot be decoded. The message is the reason."""


class Scaling(IntEnum):
    """How values of more than 8 bits were brought to 8."""

    PLAIN = 0
    """From the range that their type implies."""
    GUESSED = 1
    """From a narrower range, since that one would have left them almost black."""
    POOR = 2
    """They came out almost black, or partly clipped."""


def decode(file: BinaryIO) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        has_deep_colour = len(image.getbands()) > 1 and any(";16" in str(tile.args) for tile in image.tile)
        _load_upright(image)
        return _deep_colour_as_rgb(image, file) if has_deep_colour else as_rgb(image)
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("it is not an image in a known format") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise Unreadable(f"it is damaged ({error})") from None


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        image = _to_8_bits(np.asarray(image, dtype=np.float32), is_float=image.mode == "F")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def scaling_of(decoded: Image.Image) -> Scaling:
    scaling = decoded.info.get(_SCALING)
    return scaling if isinstance(scaling, Scaling) else Scaling.PLAIN


def has_image_header(path: Path) -> bool:
    """Whether a file starts as an image in a format that is read."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def _load_upright(image: Image.Image) -> None:
    image.load()
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        ImageOps.exif_transpose(image, in_place=True)


def _to_8_bits(values: np.ndarray, *, is_float: bool) -> Image.Image:
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    brightest = finite.max()
    implied = next((top for top in (1, 255) if not (values > top).any()), 65535) if is_float else 65535
    if is_float and (brightest <= 2 or (brightest < _ALMOST_BLACK and np.mean(finite > 1) < 0.05)):
        white = 1  # resampling and sharpening overshoot a little
    elif not is_float and not (finite % 257).any():
        white = implied  # 8 bits that were widened to the full range
    else:
        white = next((top for top in (255, 4095) if brightest <= top * (1.25 if is_float else 1)), 65535)
    with np.errstate(over="ignore"):
        scaled = (np.nan_to_num(values) * (255 / white)).round()
    image = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
    is_dark = brightest > 0 and np.mean(scaled >= _ALMOST_BLACK) < 0.01
    is_poor = is_dark or np.mean((scaled < 0) | (scaled > 255)) > 0.05
    image.info[_SCALING] = Scaling.GUESSED if white != implied else Scaling.POOR if is_poor else Scaling.PLAIN
    return image


def _deep_colour_as_rgb(image: Image.Image, file: BinaryIO) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour. Where that is almost black, decode the low byte too."""
    result = as_rgb(image)
    high = np.asarray(result)
    if image.format == "BMP" or high.max() >= _ALMOST_BLACK:  # a BMP's 16 bits hold all three channels
        return result
    if image.mode not in ("RGB", "RGBA") or not (low := _low_bytes(file)):
        result.info[_SCALING] = Scaling.POOR
        return result
    return _to_8_bits(high * np.float32(256) + np.asarray(low)[:, :, :3], is_float=False)


def _low_bytes(file: BinaryIO) -> Image.Image | None:
    """Decode with the opposite byte order, if Pillow can."""

    def swapped(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(swapped, argument))
        opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
        return re.sub("(?<=;16)[BLN]", lambda m: opposite[m[0]], argument) if isinstance(argument, str) else argument

    image: ImageFile.ImageFile = Image.open(file, formats=_FORMATS)
    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    try:
        _load_upright(image)
    except ValueError:
        return None
    return image
