"""Recognises the names that people give to splits, so that test images are never taken for training images."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from cl_core.data.text import some
from cl_core.errors import InputError

Parts = tuple[str, ...]
"""The names of the folders on the way to an image."""
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "validation"),
}
_SPLIT_WORDS = SPLITS | {
    **dict.fromkeys(["trainval", "trn"], "train"),
    **dict.fromkeys(["tests", "tst"], "test"),
    **dict.fromkeys(["validate", "validating", "evaluation"], "validation"),
}
_FILLER = "(?:data|dataset|dir|files|folder|images?|imgs?|photos|samples|sets?|split)"
_WORD = re.compile(f"{_FILLER}?({'|'.join(_SPLIT_WORDS)})?{_FILLER}?")


@lru_cache(maxsize=4096)
def _parse(name: str) -> tuple[str | None, Parts]:
    """The split that a name mentions, and its other telling words: `seg_train_set2` is `train` and `seg`."""
    splits, rest = set(), []
    for word in re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        if not (match := _WORD.fullmatch(word)):
            rest.append(word)
        elif match[1]:
            splits.add(_SPLIT_WORDS[match[1]])
    if splits == {"train", "validation"}:
        return "train", tuple(rest)
    return splits.pop() if len(splits) == 1 else None, tuple(rest)


def split_named(name: str) -> str | None:
    """The split, for a name that says nothing else: `Train`, `training_set`, `val2017`."""
    split, rest = _parse(name)
    return SPLITS.get(name.lower()) or (None if rest else split)


def split_mentioned(name: str) -> str | None:
    """The split, also for a name with other words: `cars_train`, but `train_station` too."""
    return SPLITS.get(name.lower()) or _parse(name)[0]


def split_in_path(path: str) -> str | None:
    """The split that the last such part of a path mentions."""
    return next(filter(None, map(split_mentioned, reversed(path.split("/")))), None)


def other_words(name: str) -> Parts:
    """What a name says besides its split."""
    return _parse(name)[1]


def says_nothing(name: str) -> bool:
    """Whether a folder's name is a word such as `images`."""
    return bool(re.fullmatch(_FILLER, name.lower()))


def paired_names(names: Iterable[str]) -> list[str]:
    """Names that differ only in their split, such as `cars_train` and `cars_test`."""
    groups: dict[Parts, list[str]] = {}
    for name in sorted(names):
        if split_mentioned(name):
            groups.setdefault(_parse(name)[1], []).append(name)
    return next((group for group in groups.values() if len(set(map(split_mentioned, group))) > 1), [])


def split_level(root: Path, places: Collection[Parts]) -> int | None:
    """The level of folders that names the splits, if one does. Other folders may lie beside them."""
    for level in range(max(map(len, places))):
        names = {place[level] for place in places if len(place) > level}
        if all(name.lower() in SPLITS for name in names):
            return level
        # `train` or `test_tube` may be a class, but hardly beside its counterpart and with folders of its own.
        parents = {place[level] for place in places if len(place) > level + 1}
        splits = set(map(split_mentioned, names))
        if None not in splits and len(splits) == len(names) > 1 and (parents or paired_names(names)):
            return level
        trains = any(SPLITS.get(name.lower()) == "train" for name in parents)  # beside a test folder without labels
        if not paired_names(names if trains else parents):
            continue
        names = {name for name in names if split_mentioned(name)}
        if len(set(map(split_mentioned, names))) == len(names):
            return level
        raise InputError(
            f"{root} has several folders for one split, among {some(sorted(names), 8)}. Keep one for each, or say "
            "what they are, such as data.folders=split/class to join those of a split."
        )
    return None


def pooled_splits_note(origin: object, places: Collection[Parts], class_level: int | None = None) -> list[str]:
    """A warning for folders that look like splits, in a source that is read as having none."""
    for level in range(max(map(len, places))):
        names = {place[level] for place in places if len(place) > level}
        held_out = sorted(name for name in names if split_mentioned(name) in ("test", "validation"))
        if suspects := paired_names(names) or (held_out if level != class_level and len(names) > 1 else []):
            return [
                f"{origin} has images in {some(suspects)}, which may be meant as splits and are not read as such, so "
                "some of them train. Use folders train/CLASS and test/CLASS, or a manifest with a split column."
            ]
    return []


def unread_splits_note(origin: object, heading: str, values: Collection[str]) -> list[str]:
    """A warning for a column that is not read, if its distinct values look like splits."""
    if len(values) < 10 and paired_names(values):
        return [
            f"the column {heading!r} of {origin} holds splits, but is not read, so its test images may train. "
            "Name it split, with the values train, test and val."
        ]
    return []
