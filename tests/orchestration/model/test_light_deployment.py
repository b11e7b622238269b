"""The `predict.py` beside an ONNX file, and `--int8`."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import orchestration
from cl_core.data import decoding
from orchestration import InputError
from orchestration.model import onnx_predict
from tests.image_files import png_of_16_bit_colour, write_file
from tests.orchestration.model.pictures import KNOWN, write_pictures

ONLY_THREE_PACKAGES = """
import runpy, sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "onnxruntime", "numpy", "PIL", "predict"}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
sys.path.insert(0, "shipped")
import predict
assert predict.Model().predict(open("odd/palette.gif", "rb").read())
runpy.run_path("shipped/predict.py", run_name="__main__")
"""


def encoded(image, kind, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def odd_images():
    noise, turned = (
        np.random.default_rng(0).integers(0, 256, (9, 14, 4), np.uint8).repeat(5, 0).repeat(5, 1),
        Image.Exif(),
    )
    colour, grey, turned[274] = Image.fromarray(noise[..., :3]), noise[..., 0], 6
    images = {
        "rotated.jpg": encoded(colour, "JPEG", exif=turned),
        "rotated.tif": encoded(colour, "TIFF", exif=turned),
        "cmyk.jpg": encoded(colour.convert("CMYK"), "JPEG"),
        "transparent.png": encoded(noise, "PNG"),
        "transparent-grey.png": encoded(noise[..., :2], "PNG"),
        "palette.gif": encoded(colour.quantize(8), "GIF"),
        "palette-transparent.png": encoded(colour.quantize(8), "PNG", transparency=1),
        "deeper/no-ending": encoded(grey > 128, "PNG"),
        "rotated-16.png": encoded(grey.astype(np.uint16) * 3, "PNG", exif=turned),
        "widened.png": encoded(grey.astype(np.uint16) // 32 * 257, "PNG"),
        "holes.tif": encoded(np.where(grey < 9, np.nan, grey / 200).astype(np.float32), "TIFF"),
        "spots.tif": encoded(np.where(grey < 5, 9, grey / 255).astype(np.float32), "TIFF"),
    }
    for factor in (0, 1, 3, 17, 250):
        images[f"grey-{factor}.png"] = encoded(grey.astype(np.uint16) * factor, "PNG")
        images[f"colour-{factor}.png"] = png_of_16_bit_colour(noise[..., :3].astype(np.uint16) * factor)
        images[f"float-{factor}.tif"] = encoded(grey.astype(np.float32) * factor * 1.1, "TIFF")
    return images


@pytest.mark.parametrize(
    "ranges", [{}, {"integer": [0, 65535], "float": [0, 1]}, {"integer": [9, 900], "float": [-5, 99]}]
)
def test_the_script_decodes_every_kind_of_image_to_the_same_pixels(ranges):
    for name, content in odd_images().items():
        assert np.array_equal(onnx_predict.decode(content, ranges), decoding.decode(io.BytesIO(content), ranges)), name
    assert all(re.search(onnx_predict.ENDINGS, ending) for ending in decoding.EXTENSIONS)


def test_the_script_answers_as_predict_does_with_only_three_packages(trained):
    resizing = {"images.resize": "short-side", "images.centre_share": 0.875, "images.interpolation": "bilinear"}
    orchestration.export(trained("frozen", **resizing, **{"data.white_level": 1000}), "shipped", onnx=True)
    for name, content in (odd_images() | {".hidden.png": b"", "notes.txt": b""}).items():
        write_file(f"odd/{name}", content)
    write_pictures("odd/known", KNOWN, 1)
    Path("odd/deeper/loop").symlink_to("..")
    write_file("broken.png", "no image")
    write_file("phone.heic", b"\0\0\0\x18ftypheic" + bytes(99))
    words = ["broken.png", "odd", "phone.heic", "--top-k", "2", "--reject", "0.05"]
    done = subprocess.run([sys.executable, "-I", "-c", ONLY_THREE_PACKAGES, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-2:]) == (
        2,
        [
            "error: broken.png cannot be read: it is not an image in a known format",
            "error: phone.heic cannot be read: HEIF needs pillow-heif",
        ],
    )
    expected = orchestration.predict("shipped", "odd", top_k=2, reject=0.05)
    lines = [line.split("  ") for line in done.stdout.splitlines()[1:]]
    assert [line[:2] for line in lines] == [[row["path"], row["label"] or "(unknown)"] for row in expected]
    assert {row["label"] is None for row in expected} == {True, False}
    numbers = [[row["probability"], row["novelty"]] for row in expected]
    assert np.array([line[2:] for line in lines], float) == pytest.approx(np.array(numbers), abs=1e-3)

    model, predictor = onnx_predict.Model("shipped/model.onnx"), orchestration.load("shipped")
    for content in odd_images().values():
        assert np.array_equal(model.pixels(content), predictor.pixels(content).permute(1, 2, 0))
    with pytest.raises(ValueError, match=r"takes one of 0\.01, "):
        model.predict("odd/cmyk.jpg", reject=0.03)


def test_int8_quantises_the_backbone_and_prints_what_it_measured_on_new_images(trained, capsys):
    model = trained("cpg")
    files = sorted(Path(write_pictures("new", KNOWN, 5)).rglob("*.png"))
    files[0] = files[0].rename("new/red/misfiled.png")
    shutil.copy(Path(write_pictures("photos", ["red"], 1, 1), "train/red/0.png"), "new/red/learned.png")
    write_pictures("new", ["teal"], 2)
    orchestration.export(model, "small", onnx=True, int8=True, data="new")
    printed, script = capsys.readouterr().out, onnx_predict.Model("small/model.onnx")
    assert not Path("small/learning.safetensors").exists()
    assert all(entry.is_file() for entry in Path("small").iterdir())

    graph = onnx.load("small/model.onnx").graph
    weights = [each for each in graph.initializer if len(each.dims) == 2 and min(each.dims) >= 64]
    assert {each.data_type for each in weights} == {onnx.TensorProto.INT8}

    exact, rough = orchestration.predict(model, files), [script.predict(file)[0] for file in files]
    same = np.mean([a["label"] == b["label"] for a, b in zip(exact, rough, strict=True)])
    right = np.mean([row["label"] == file.parent.name for row, file in zip(rough, files, strict=True)])
    assert same >= 0.9
    assert f"{100 * same:.2f}% of 20 images" in printed and f"Accuracy: {100 * right:.2f}," in printed

    predictor = orchestration.load(model)
    before = [row["novelty"] for row in predictor.predict(files, reject=0.05)]
    after = [script.predict(file, reject=0.05)[0]["novelty"] for file in files]
    shift = script.thresholds[0.05] - predictor.model.calibration.threshold(0.05)
    assert shift == pytest.approx(np.mean(after) - np.mean(before), rel=0.1)

    images = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype(np.float32) * np.float32([[[[1]]], [[[50]]]])
    alone, together = (script.session.run(None, {"images": batch})[1][0] for batch in (images[:1], images))
    assert alone == pytest.approx(together, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"onnx": True, "int8": True}, "needs --onnx and --data"),
        ({"int8": True, "data": "other"}, "needs --onnx and --data"),
        ({"onnx": True, "data": "other"}, "--data would be ignored"),
        ({"onnx": True, "int8": True, "data": "nowhere"}, "does not exist"),
        ({"onnx": True, "int8": True, "data": "other"}, "no image of a class that the model knows"),
    ],
)
def test_int8_without_images_to_measure_it_on_is_refused(options, message, trained):
    write_pictures("other", ["teal", "white"], 1)
    with pytest.raises(InputError, match=message):
        orchestration.export(trained("cpg"), "out", **options)
    assert not Path("out").exists()
