"""The same values become the same pixels, in every image of a data set and in every form of an image."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from cl_core.data.settings import DataSettings
from cl_core.data.sources import open_for_model, open_source
from cl_core.data.survey import at_pixel_ranges
from cl_core.errors import InputError
from orchestration.model.images import opened
from tests.image_files import pixels_of, png_of_16_bit_colour, write_file

COLOUR = pixels_of("colour", 40)[:32]


def write_scans(*brightest, pixels=400, value=3000, dtype=np.uint16, folder="data/a"):
    """Images of one value, each with some pixels of another."""
    for number, other in enumerate(brightest):
        values = np.full((40, 40), value, dtype)
        values.flat[-pixels:] = other
        Image.fromarray(values).save(write_file(f"{folder}/{number}.tif", b""))


def table_of(source="data", **settings):
    return open_source(DataSettings(source=source, **settings))


def corners(table):
    return [table.images.open(row).getpixel((0, 0))[0] for row in range(len(table.labels))]


@pytest.mark.parametrize(
    ("scans", "options", "ranges", "corner"),
    [
        ([4000, 4000, 60000], {}, {"integer": (0, 65535)}, 12),
        ([4000, 4000, 65535], {"pixels": 1}, {"integer": (0, 4095)}, 187),
        ([200, 4000], {"value": 160}, {"integer": (0, 4095)}, 10),
        ([0.9, 250], {"value": 0.8, "dtype": np.float32}, {"float": (0, 255)}, 1),
        ([5, 10], {"value": 2, "dtype": np.float32}, {"float": (0, 10)}, 51),
        ([1e6, 2e6], {"value": 4e5, "dtype": np.float32}, {"float": (0, 2e6)}, 51),
    ],
)
def test_a_value_has_one_brightness_in_a_data_set(scans, options, ranges, corner):
    write_scans(*scans, **options)
    for _ in ("surveyed", "from the cache"):
        assert table_of().pixel_ranges == ranges and corners(table_of()) == [corner] * len(scans)


def test_signed_values_are_not_cut_off_but_a_mark_for_no_data_is():
    values = np.linspace(-1000, 1000, 1600, dtype=np.float32).reshape(40, 40)
    values[-1] = -9999
    Image.fromarray(values).save(write_file("data/a/0.tif", b""))
    table = table_of()
    assert len(np.unique(table.images.open(0))) == 256 and not table.notes


def test_test_images_do_not_choose_the_range_and_are_named_if_they_are_clipped():
    write_scans(4000, folder="data/train/a")
    write_scans(60000, folder="data/test/a")
    table = table_of()
    assert corners(table) == [187, 187] and "clipped in 8 bits, in 1 image" in table.notes[0]


def test_a_stated_white_level_is_used_and_changes_the_fingerprint():
    write_scans(4000, 4001)
    assert corners(table_of(white_level=6000)) == [128, 128]
    assert table_of(white_level=6000).fingerprint != table_of().fingerprint == table_of(white_level=4095).fingerprint


def test_a_model_s_range_holds_for_new_data_which_adds_the_kinds_that_it_lacks():
    write_scans(4000)
    write_scans(1, value=0.2, dtype=np.float32, folder="data/b")
    table = open_for_model(DataSettings(source="data"), {"integer": [0, 65535]})
    assert (corners(table), table.pixel_ranges) == ([12, 51], {"integer": [0, 65535], "float": (0, 1)})
    assert corners(at_pixel_ranges(table, None)) == [187, 51]


def write_released_scans(*brightest):
    for number, other in enumerate(brightest):  # no encoder's version can change these bytes
        write_file(f"data/a/{number}.pgm", b"P5 2 1 65535\n" + np.array([3000, other], ">u2").tobytes())


def test_data_whose_images_agreed_on_a_range_has_its_released_fingerprint():
    write_released_scans(4000, 4001)
    assert table_of().fingerprint == "2816adb1de4a38e7528036225540df02"


def test_a_run_that_was_stored_without_a_white_level_reads_its_data_as_it_did():
    write_released_scans(4000, 60000)
    stored = DataSettings(source="data").model_dump()
    assert open_source(DataSettings(**stored)).fingerprint == table_of().fingerprint
    del stored["white_level"]
    table = open_source(DataSettings(**stored))
    assert (corners(table), table.pixel_ranges) == ([187, 12], None)
    assert table.fingerprint == "ae4c087cc900b3ceb29fa5be4d8ee303" != table_of().fingerprint


def encoded(values, kind, **options):
    Image.fromarray(values).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def on_its_side(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(COLOUR), kind, exif=exif, lossless=True), COLOUR


DEEP = COLOUR.astype(np.uint16) * 16 + 7
FORMS = {
    **{f"{kind} on its side": on_its_side(kind) for kind in ("PNG", "TIFF", "WEBP")},
    "transparent": (encoded(rgba := np.dstack([COLOUR, COLOUR[::-1, :, 0]]), "PNG"), rgba),
    "16-bit grey": (encoded(DEEP[:, :, 0], "PNG"), DEEP[:, :, :1]),
    "12-bit colour": (png_of_16_bit_colour(DEEP), DEEP),
    "16-bit colour": (png_of_16_bit_colour(DEEP * 16), DEEP * 16),
    "float": (encoded(floats := DEEP[:, :, 0].astype(np.float32), "TIFF"), floats.astype(np.float64)),
}


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_an_image_gives_the_pixels_that_training_saw(name, white):
    content, array = FORMS[name]
    pq.write_table(pa.table({"image": [content], "label": ["a"]}), "data.parquet")
    table, path = table_of("data.parquet", white_level=white), write_file("image", content)
    with Image.open(path) as fresh, Image.open(path) as loaded:
        loaded.load()
        forms = [path, content, array, fresh, fresh, loaded, Image.open(io.BytesIO(content)), table.images.open(0)]
        forms += [ImageOps.exif_transpose(loaded)] if "side" in name else []
        for form in forms:
            assert np.array_equal(opened(form, name, table.pixel_ranges), table.images.open(0))
        assert fresh.size == loaded.size


def test_a_float_array_is_refused_by_a_model_that_has_no_range_for_it():
    with pytest.raises(InputError, match="if the model learned from such images"):
        opened(COLOUR / 127.5 - 1, "The image", {})


def test_pillow_heif_is_imported_for_the_first_heic_file_only():
    import pillow_heif

    pillow_heif.from_pillow(Image.fromarray(COLOUR)).save("photo.heic")
    write_file("photo.png", encoded(COLOUR, "PNG"))
    program = (
        "import sys; from cl_core.data.decoding import decode\n"
        "for name in sys.argv[1:]: print(decode(open(name, 'rb')).size, 'pillow_heif' in sys.modules)"
    )
    files = [Path(name).absolute() for name in ("photo.png", "photo.heic")]
    printed = subprocess.check_output([sys.executable, "-c", program, *files], text=True, cwd=Path(__file__).parents[3])
    assert printed.splitlines() == ["(40, 32) False", "(40, 32) True"]
