"""Decodes an image file into what a viewer shows: upright 8-bit RGB, on white where it is transparent."""

from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MOST_PIXELS = 80_000_000
EXTENSIONS = tuple(".avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split())  # noqa: SIM905
_FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "BMP", "GIF", "TIFF", "AVIF")


class Unreadable(Exception):
    """The message is the reason."""


def decode(file: BinaryIO) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        with suppress(Exception):  # damaged metadata does not spoil the pixels
            ImageOps.exif_transpose(image, in_place=True)
        return as_rgb(image)
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("it is not an image in a known format") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise Unreadable(f"it is damaged ({error})") from None


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode != "F" else next((top for top in (1, 255) if values.max() <= top), 65535)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
