"""Turns an image, in any form, into what a viewer shows: upright 8-bit RGB, on white where it is transparent."""

import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from cl_core.data.pixel_ranges import ALMOST_BLACK, FULL_RANGE, Levels, PixelRanges, to_8_bits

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
_PILLOW_FORMATS = tuple(name for name in _EXTENSIONS_OF_FORMAT if name != "HEIF")
_LEVELS = "levels"


class Unreadable(Exception):
    """An image cannot be decoded. The message is the reason."""


def decode(file: BinaryIO, ranges: PixelRanges = None) -> Image.Image:
    with _failures_explained():
        image = _open(file)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        has_deep_colour = _has_deep_colour(image)
        _load_upright(image)
        return _pixels(_deep_colour(image, file, ranges) if has_deep_colour else image, ranges)


def as_rgb(image: Image.Image | np.ndarray, ranges: PixelRanges = None) -> Image.Image:
    """What `decode` gives for the file of a PIL image or an array of (height, width[, channels]), left unchanged."""
    with _failures_explained():
        if isinstance(image, np.ndarray):
            return _pixels(image, ranges)
        file = _file_of_deep_colour(image)
        return decode(file, ranges) if file else _pixels(_load_upright(image.copy()), ranges)


@contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("it is not an image in a known format") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise Unreadable(f"it is damaged ({error})") from None


def levels_of(decoded: Image.Image) -> Levels:
    """Of an image that was decoded without ranges."""
    return decoded.info.get(_LEVELS, Levels())


def has_image_header(path: Path) -> bool:
    """Whether a file starts as an image in a format that is read."""
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file, _open(file):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(0)
    start = file.read(12)
    if start[4:8] != b"ftyp" or start[8:11] == b"avi":
        return Image.open(file, formats=_PILLOW_FORMATS)
    from pillow_heif import register_heif_opener  # only now, since its wheel bundles a GPL encoder

    register_heif_opener()
    return Image.open(file, formats=tuple(_EXTENSIONS_OF_FORMAT))


def _load_upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _pixels(upright: Image.Image | np.ndarray, ranges: PixelRanges) -> Image.Image:
    """Every form of an image ends here."""
    if isinstance(upright, Image.Image) and upright.mode[0] not in "IF":  # Pillow would clip those modes at 255
        return _on_white(upright)
    values = np.atleast_3d(np.asarray(upright))
    colour, alpha = np.split(values, [1 if values.shape[2] < 3 else 3], axis=2)
    colour, levels = colour[:, :, 0] if colour.shape[2] == 1 else colour, Levels()
    if values.dtype != np.uint8:
        colour, levels = to_8_bits(colour, ranges)
        alpha = to_8_bits(alpha, {"integer": FULL_RANGE, "float": (0, 1)})[0]
    image = _on_white(Image.fromarray(np.dstack([colour, alpha]) if alpha.size else colour))
    image.info[_LEVELS] = levels
    return image


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    rgb = image.convert("RGB")
    rgb.info = {}  # so that it is never turned again
    return rgb


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """It shows only until the image is loaded. A BMP's 16 bits hold all three channels."""
    is_colour = image.mode in ("RGB", "RGBA") and image.format != "BMP"
    return is_colour and any(";16" in str(tile.args) for tile in image.tile)


def _file_of_deep_colour(image: Image.Image) -> BinaryIO | None:
    """The file of an unchanged PIL image with 16-bit colour, since Pillow keeps only the high bytes."""
    if not isinstance(image, ImageFile.ImageFile) or image.tell():
        return None
    if image.tile:
        if not (image.fp and _has_deep_colour(image)):
            return None
        image.fp.seek(0)
        return io.BytesIO(image.fp.read())
    with suppress(OSError), (path := Path(str(image.filename))).open("rb") as file:
        if _has_deep_colour(stored := _open(file)) and stored.tobytes() == image.tobytes():
            return io.BytesIO(path.read_bytes())
    return None


def _deep_colour(image: Image.Image, file: BinaryIO, ranges: PixelRanges) -> np.ndarray:
    """The 16-bit values. The low bytes take a second decoding, so the high ones stand in where they do not matter."""
    high = np.asarray(image.convert("RGBA") if image.has_transparency_data else image).astype(np.uint16)
    given = (ranges or {}).get("integer")
    is_narrow = tuple(given) != FULL_RANGE if given else np.asarray(_on_white(image)).max() < ALMOST_BLACK
    values = high * 257
    if is_narrow and (low := _low_bytes(file)):
        values[:, :, :3] = high[:, :, :3] * 256 + np.asarray(low)[:, :, :3]
    return values


def _low_bytes(file: BinaryIO) -> Image.Image | None:
    """Decode with the opposite byte order, if Pillow can."""

    def swapped(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(swapped, argument))
        opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
        return re.sub("(?<=;16)[BLN]", lambda m: opposite[m[0]], argument) if isinstance(argument, str) else argument

    image = _open(file)
    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    try:
        _load_upright(image)
    except ValueError:
        return None
    return image
