import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from cl_core.data.decoding import Unreadable, decode, levels_of
from cl_core.data.pixel_ranges import Scaling
from tests.image_files import pixels_of, png, png_of_16_bit_colour

COLOUR = pixels_of("colour")[:6]
GREY = COLOUR[:, :, 0]


def decoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    result = decode(io.BytesIO(file.getvalue()))
    assert result.mode == "RGB"
    return np.asarray(result)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [("RGBA", "PNG", {}), ("CMYK", "TIFF", {}), ("RGB", "WEBP", {"lossless": True}), ("RGB", "BMP", {})],
)
def test_colour_images_give_the_pixels_of_the_clean_one(mode, kind, options):
    assert (decoded(Image.fromarray(COLOUR).convert(mode), kind, **options) == COLOUR).all()


def test_a_cmyk_jpeg_is_not_inverted():
    assert np.abs(decoded(Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK"), "JPEG") - [200, 30, 90]).max() <= 3


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_palette_is_looked_up(kind):
    indices = np.arange(48, dtype=np.uint8).reshape(6, 8)
    image = Image.fromarray(indices)
    image.putpalette(COLOUR.tobytes())
    assert (decoded(image, kind) == COLOUR).all()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (GREY, "PNG"),
        (np.dstack([GREY, np.full_like(GREY, 255)]), "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "TIFF"),
        (GREY.astype(np.uint16) * 257, "PPM"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greyscale_of_any_depth_is_scaled_and_not_clipped(values, kind):
    assert (decoded(Image.fromarray(values), kind) == GREY[:, :, None]).all()


@pytest.mark.parametrize("white", [255, 4095])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_few_bits_in_a_16_bit_file_are_scaled_from_their_own_range(white, kind):
    values = (GREY * (white / 255)).round().astype(np.uint16)
    assert (decoded(Image.fromarray(values), kind) == GREY[:, :, None]).all()


@pytest.mark.parametrize(("white", "scaling"), [(255, "GUESSED"), (4095, "GUESSED"), (65535, "PLAIN")])
def test_16_bit_colour_is_scaled_likewise(white, scaling):
    image = decode(io.BytesIO(png_of_16_bit_colour((COLOUR * (white / 255)).round())))
    assert (np.asarray(image) == COLOUR).all() and levels_of(image).scaling == Scaling[scaling]


def test_a_dark_image_that_was_widened_to_16_bits_stays_dark():
    assert (decoded(Image.fromarray((GREY // 20).astype(np.uint16) * 257), "PNG") == GREY[:, :, None] // 20).all()


@pytest.mark.parametrize(("white", "outlier"), [(1, 1.02), (1, 7), (1, np.inf), (255, 261)])
def test_one_float_pixel_above_white_is_clipped_and_darkens_no_other(white, outlier):
    values, expected = GREY.astype(np.float32) * np.float32(white / 255), GREY.copy()
    values[2, 3], expected[2, 3] = outlier, 255
    assert (decoded(Image.fromarray(values), "TIFF") == expected[:, :, None]).all()


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, 1)])
def test_heic_is_read_upright(orientation, turns):
    register_heif_opener()
    upright = np.zeros((64, 128, 3), np.uint8)
    upright[:, :64], upright[:, 64:] = (200, 40, 40), (40, 40, 200)
    exif = Image.Exif()
    exif[0x0112] = orientation
    result = decoded(Image.fromarray(np.rot90(upright, turns)), "HEIF", exif=exif.tobytes(), quality=95)
    assert result.shape == upright.shape and np.abs(result.astype(int) - upright).mean() < 3


def test_transparent_pixels_are_white_whatever_colour_they_hide():
    assert (decoded(Image.fromarray(np.dstack([COLOUR, np.zeros_like(GREY)])), "PNG") == 255).all()


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize(("kind", "options"), [("PNG", {}), ("JPEG", {"quality": 100, "keep_rgb": True})])
def test_exif_rotation_is_applied(orientation, turns, kind, options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = decoded(Image.fromarray(np.rot90(COLOUR, turns)), kind, exif=exif, **options)
    assert np.abs(upright.astype(int) - COLOUR).max() <= (3 if kind == "JPEG" else 0)


@pytest.mark.parametrize(
    ("content", "reason"), [(b"", "not an image"), (b"<html>404</html>", "not an image"), (png("a")[:120], "damaged")]
)
def test_a_broken_file_gives_its_reason(content, reason):
    with pytest.raises(Unreadable, match=reason):
        decode(io.BytesIO(content))


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    content = png("a")[:12] + header + struct.pack(">I", zlib.crc32(header)) + png("a")[33:]
    with pytest.raises(Unreadable, match="limit of 80,000,000 pixels"):
        decode(io.BytesIO(content))
