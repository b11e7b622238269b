"""Labels images with the model.onnx beside this file, as `perennial predict` does.

    pip install onnxruntime numpy pillow
    python predict.py IMAGES... [--top-k K] [--reject SHARE]

In Python: `from predict import Model`, then `Model().predict("photo.jpg")`.
"""

import argparse
import io
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

with suppress(ImportError):  # HEIF photos are read only if pillow-heif is installed
    __import__("pillow_heif").register_heif_opener()

BESIDE = Path(__file__).with_name("model.onnx")
FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000")
ENDINGS = r"\.(jfif|jpe|jpe?g|png|p[bgnp]m|webp|bmp|gif|tiff?|avif|hei[cf]|hif|j2k|jp[2fx])$"
MOST_PIXELS = 80_000_000


class Model:
    def __init__(self, path: str | os.PathLike[str] = BESIDE) -> None:
        self.session = onnxruntime.InferenceSession(path)
        stated = {key: json.loads(text) for key, text in self.session.get_modelmeta().custom_metadata_map.items()}
        self.labels, self.steps = stated["labels"], stated["preprocessing"]
        self.thresholds = {float(share): value for share, value in stated.get("novelty_thresholds", {}).items()}

    def predict(self, image: str | os.PathLike[str] | bytes, top_k: int = 1, reject: float | None = None) -> list[dict]:
        """For a path or an encoded image, `top_k` rows of `label` and `probability`, best first.

        With `reject`, rows also have `novelty`, and the label is None where the image is stranger than all but about
        that share of the known classes' images.
        """
        self.check(top_k, reject)
        pixels = self.pixels(image if isinstance(image, bytes) else Path(image).read_bytes())
        images = ((pixels / 255 - self.steps["mean"]) / self.steps["std"]).transpose(2, 0, 1)[None]
        chances, *novelty = (output[0] for output in self.session.run(None, {"images": images.astype("float32")}))
        best = np.argsort(-chances, kind="stable")[:top_k]
        rows = [{"label": self.labels[label], "probability": float(chances[label])} for label in best]
        if reject is None:
            return rows
        withheld = {"label": None} if novelty[0] > self.thresholds[reject] else {}
        return [row | {"novelty": float(novelty[0])} | withheld for row in rows]

    def check(self, top_k: int, reject: float | None) -> None:
        if top_k < 1:
            raise ValueError(f"--top-k is {top_k}, but it should be at least 1.")
        if reject is not None and reject not in self.thresholds:
            shares = ", ".join(map(str, self.thresholds))
            raise ValueError(f"--reject takes one of {shares}." if shares else "--reject needs a calibrated model.")

    def pixels(self, content: bytes) -> np.ndarray:
        """uint8 (size, size, 3): resized, and cut from the centre."""
        image, size = decode(content, self.steps["pixel_ranges"]), self.steps["size"]
        side, stretch = round(size / self.steps["centre_share"]), self.steps["resize"] == "stretch"
        width, height = (side if stretch else int(side * length / min(image.size)) for length in image.size)
        if width * height > MOST_PIXELS:
            raise ValueError("it is too narrow to resize")
        left, top = round((width - size) / 2), round((height - size) / 2)
        image = image.resize((width, height), Image.Resampling[self.steps["interpolation"].upper()])
        return np.asarray(image.crop((left, top, left + size, top + size)))


def decode(content: bytes, ranges: dict[str, list[float]]) -> Image.Image:
    """Upright 8-bit RGB, on white. `ranges` are the black and white of 16-bit and of float images."""
    image = _open(content)
    has_deep_colour = image.mode in ("RGB", "RGBA") and image.format != "BMP" and ";16" in str(image.tile)
    image = _upright(image)
    if image.mode[0] in "IF":
        return _on_white(Image.fromarray(_to_8_bits(np.asarray(image), ranges)))
    if not has_deep_colour:
        return _on_white(image)
    # Pillow keeps only the high bytes. Where the range is narrow, the opposite byte order gives the low ones.
    pixels, given = np.array(image.convert("RGBA")), ranges.get("integer")
    values = pixels[..., :3].astype("uint16") * 257
    if given != [0, 65535] if given else np.asarray(_on_white(image)).max() < 16:
        low = _open(content)
        low.tile = [tile._replace(args=_byte_swapped(tile.args)) for tile in low.tile]
        with suppress(ValueError):
            values = values // 257 * 256 + np.asarray(_upright(low))[..., :3]
    pixels[..., :3] = _to_8_bits(values, ranges)
    return _on_white(Image.fromarray(pixels))


def _open(content: bytes) -> Any:
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])
    except Image.UnidentifiedImageError:
        needs_plugin = content[4:8] == b"ftyp" and "HEIF" not in Image.OPEN
        raise ValueError("HEIF needs pillow-heif" if needs_plugin else "it is not an image in a known format") from None
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has more than the limit of {MOST_PIXELS:,} pixels")
    return image


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _byte_swapped(args: Any) -> Any:
    if isinstance(args, tuple):
        return tuple(map(_byte_swapped, args))
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    return re.sub("(?<=;16)[BLN]", lambda order: opposite[order[0]], args) if isinstance(args, str) else args


def _to_8_bits(values: np.ndarray, ranges: dict[str, list[float]]) -> np.ndarray:
    is_float, values = values.dtype.kind == "f", values.astype("float32")
    black, white = ranges.get("float" if is_float else "integer") or (0, _guessed_white(values, is_float))
    if values.ndim == 3 and (black, white) == (0, 65535):
        return (values // 256).astype("uint8")
    with np.errstate(over="ignore"):
        return ((np.nan_to_num(values) - black) * (255 / (white - black))).round().clip(0, 255).astype("uint8")


def _guessed_white(values: np.ndarray, is_float: bool) -> int:
    """For a kind of image that the model has not learned from."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    brightest = values.max()
    if is_float and (brightest <= 2 or (brightest < 16 and np.mean(values > 1) < 0.05)):
        return 1
    if not is_float and not (values % 257).any():  # 8 bits that were widened
        return 65535
    return next((top for top in (255, 4095) if brightest <= top * (1.25 if is_float else 1)), 65535)


def images_in(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """The file itself, or a folder's images at any depth, without hidden ones and thumbnails."""
    if not path.is_dir():
        return [path]
    above = (*above, path.resolve())  # a link may lead back
    skipped = r"\.(?!\d{1,3}(?!\d))|(__macosx|@eadir|\$recycle\.bin)$"
    entries = [entry for entry in sorted(path.iterdir()) if not re.match(skipped, entry.name, re.I)]
    folders = [entry for entry in entries if entry.is_dir() and entry.resolve() not in above]
    files = [entry for entry in entries if entry.is_file() and _is_image(entry)]
    return sorted([*files, *(file for folder in folders for file in images_in(folder, above))], key=str)


def _is_image(file: Path) -> bool:
    if "." in file.name:
        return bool(re.search(ENDINGS, file.name, re.I))
    with suppress(Exception), Image.open(file):
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description="Label images with the model.onnx beside this file.")
    parser.add_argument("images", metavar="IMAGES", nargs="+", type=Path, help="files or folders")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="classes per image (default: 1)")
    parser.add_argument("--reject", type=float, metavar="SHARE", help="withhold strange images' labels, such as 0.05")
    given, problems = parser.parse_args(), []
    try:
        found = {path: images_in(path) if path.exists() else [] for path in given.images}
        if empty := [path for path, files in found.items() if not files]:
            raise ValueError(f"{empty[0]} {'holds no image' if empty[0].exists() else 'does not exist'}.")
        (model := Model()).check(given.top_k, given.reject)
    except Exception as error:  # onnxruntime's errors have no other base class
        parser.exit(2, f"error: {error}\n")
    print("path  label  probability" + ("" if given.reject is None else "  novelty"))
    for file in (file for path in given.images for file in found[path]):
        try:
            rows = model.predict(file, given.top_k, given.reject)
        except Exception as error:  # each of Pillow's decoders fails in its own way
            problems.append(f"error: {file} cannot be read: {error}\n")
            continue
        for label, *numbers in (row.values() for row in rows):
            line = "  ".join([str(file), label or "(unknown)", *(f"{number:.6f}" for number in numbers)])
            print("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line))
    parser.exit(2 if problems else 0, "".join(problems))


if __name__ == "__main__":
    main()
