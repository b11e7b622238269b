"""Brings 16-bit and float pixels to 8 bits, from one range for a whole data set."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

PixelRanges = Mapping[str, Sequence[float]] | None
"""The values of black and white, under `integer` and `float`. A kind that is missing is scaled image by image, until
data of that kind is learned. With None, as in models that store no ranges, it always is."""
KINDS = ("integer", "float")
FULL_RANGE = (0, 65535)
ALMOST_BLACK = 16
"""Of 255. It is also the ratio between the ranges of 8, 12 and 16 bits."""
_OVERSHOOT = 0.25
"""Resampling and sharpening take floats a little beyond their range."""
_HOT_PIXELS = 0.001
_MOST_SAMPLES = 1_000_000


class Scaling(IntEnum):
    """How an image fits the range that its own values suggest."""

    PLAIN = 0
    GUESSED = 1
    """It is narrower than that of their type, which would have left them almost black."""
    POOR = 2
    """They come out almost black, or partly clipped."""


class Levels(NamedTuple):
    """What one image tells about its data set's range. The defaults are those of an 8-bit image."""

    scaling: int = Scaling.PLAIN
    is_float: bool = False
    white: float = 0
    """The white that its values suggest. 0 if any would do."""
    low: float = 0
    high: float = 0
    """Its darkest and brightest values, but for a few pixels."""


LEVELS = np.dtype(list(zip(Levels._fields, ("u1", "?", "f4", "f4", "f4"), strict=True)))


def to_8_bits(values: np.ndarray, ranges: PixelRanges) -> tuple[np.ndarray, Levels]:
    """Scale grey or colour values. They are measured only if `ranges` has none for their kind."""
    is_float = values.dtype.kind == "f"
    with np.errstate(over="ignore"):
        values, given = values.astype(np.float32), (ranges or {}).get(KINDS[is_float])
        levels = Levels() if given else _measure(values, is_float)
        black, white = given or (0, levels.white or 1)
        if values.ndim == 3 and not is_float and (black, white) == FULL_RANGE:
            scaled = values // 256  # as Pillow reads 16-bit colour
        else:
            scaled = ((np.nan_to_num(values) - black) * (255 / (white - black))).round()
    return scaled.clip(0, 255).astype(np.uint8), levels


def choose_ranges(levels: np.ndarray) -> dict[str, Sequence[float]]:
    """One range for each kind among the images that have these `LEVELS`."""
    by_kind = {kind: _of_kind(levels, kind) for kind in KINDS}
    return {kind: _choose(levels[rows], kind == "float") for kind, rows in by_kind.items() if rows.any()}


def applied_ranges(levels: np.ndarray, ranges: PixelRanges) -> np.ndarray:
    """Each image's black and white, (n, 2)."""
    applied = np.stack([np.zeros(len(levels)), levels["white"]], axis=1)
    for kind, limits in (ranges or {}).items():
        applied[_of_kind(levels, kind)] = limits
    return applied


def is_rescaled(levels: np.ndarray, ranges: PixelRanges) -> np.ndarray:
    """Whether each image is scaled from another range than its own values suggest."""
    return (applied_ranges(levels, ranges) != applied_ranges(levels, None)).any(axis=1)


def fits_badly(levels: np.ndarray, ranges: PixelRanges) -> np.ndarray:
    """Whether each image comes out almost black or partly clipped."""
    black, white = applied_ranges(levels, ranges).T
    margin = (white - black) * _OVERSHOOT
    is_dark = levels["high"] < black + (white - black) * ALMOST_BLACK / 255
    is_clipped = (levels["low"] < black - margin) | (levels["high"] > white + margin)
    is_poor = np.where(is_rescaled(levels, ranges), is_dark, levels["scaling"] == Scaling.POOR)
    return (levels["white"] > 0) & (is_poor | is_clipped)


def _of_kind(levels: np.ndarray, kind: str) -> np.ndarray:
    return (levels["white"] > 0) & (levels["is_float"] == (kind == "float"))


def _usual_white(brightest: float, is_float: bool) -> int:
    if is_float and brightest <= 2:
        return 1
    return next((top for top in (255, 4095) if brightest <= top * (1 + _OVERSHOOT * is_float)), 65535)


def _choose(levels: np.ndarray, is_float: bool) -> tuple[float, float]:
    """What most images suggest, or more if any image needs it. A hot pixel does not darken the whole data set."""
    low, high = float(levels["low"].min()), float(levels["high"].max())
    white = max(int(np.sort(levels["white"])[len(levels) // 2]), _usual_white(high, is_float))
    is_signed = np.median(levels["low"]) < -_OVERSHOOT * np.median(levels["high"])
    is_unusual = high > white * (1 + _OVERSHOOT) or (is_float and high < white / ALMOST_BLACK)
    black = low if is_signed else 0
    return (black, high) if (is_signed or is_unusual) and high > black else (0, white)


def _measure(values: np.ndarray, is_float: bool) -> Levels:
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    if not values.any():
        return Levels()
    brightest = finite.max()
    implied = next((top for top in (1, 255) if not (values > top).any()), 65535) if is_float else 65535
    if is_float and brightest < ALMOST_BLACK and np.mean(finite > 1) < 0.05:
        white = 1
    elif not is_float and not (finite % 257).any():
        white = implied  # 8 bits that were widened to the full range
    else:
        white = _usual_white(brightest, is_float)
    sample = finite.ravel()[:: 1 + finite.size // _MOST_SAMPLES]
    scaled = (sample * (255 / white)).round()
    is_poor = np.mean(scaled >= ALMOST_BLACK) < 0.01 or np.mean((scaled < 0) | (scaled > 255)) > 0.05
    scaling = Scaling.GUESSED if white != implied else Scaling.POOR if is_poor else Scaling.PLAIN
    measured = sample[sample > sample.min()]  # the lowest value often stands for "no data"
    low = np.quantile(measured if measured.size else sample, _HOT_PIXELS, method="higher")
    return Levels(scaling, is_float, white, low, np.quantile(sample, 1 - _HOT_PIXELS, method="lower"))
