"""Matches the class names of new data with a model's."""

import difflib
import re
from typing import Any

import numpy as np

from cl_core.data.indexing.labels import visible
from cl_core.data.scenario import Scenario
from cl_core.data.text import composed, some
from cl_core.errors import InputError


def known_as(names: list[str], known: list[str]) -> list[str]:
    """The names, each in the model's spelling if it differs from a known one only in letter case or spaces."""
    exact, spelling = set(known), {_alike(name): name for name in known}
    return [name if name in exact else spelling.get(_alike(name), name) for name in names]


def require_unambiguous(names: list[str], description: dict[str, Any]) -> None:
    """Refuse a name that several of a model's sources had, and that the model therefore knows under other names."""
    known = description["class_names"]
    for name in names if isinstance(description["config"]["data"].get("source"), list) else ():
        if name not in known and len(own := [other for other in known if other.startswith(f"{name} (")]) > 1:
            raise InputError(
                f"The model knows {name!r} from several sources, as {some(own)}. Name the class as one of those, "
                "or give that one the plain name with `perennial rename-classes`."
            )


def rows_of_images(scenario: Scenario, known: list[str], rows: list[int]) -> np.ndarray:
    """Each image's label as a row of a model's scores, or -1. The model's classes are `known`, in these `rows`."""
    row_of = dict(zip(known, rows, strict=True))
    return np.array([*(row_of.get(name, -1) for name in known_as(scenario.class_names, known)), -1])[scenario.labels]


def nearly(name: str, known: list[str]) -> str | None:
    """A known name that may be meant. Names with different numbers, such as `part 11` and `part 12`, are different."""
    numbers = re.findall(r"\d+", name)
    plain = {_letters(other): other for other in known if re.findall(r"\d+", other) == numbers}
    nearest = difflib.get_close_matches(_letters(name), plain, n=1, cutoff=0.8)
    return plain[nearest[0]] if nearest else None


def name_warnings(names: list[str], known: list[str]) -> list[str]:
    warnings = []
    for name, taken_as in zip(names, known_as(names, known), strict=True):
        if taken_as != name:
            warnings.append(f"{name!r} is taken as the known class {taken_as!r}.")
        elif name not in known and (near := nearly(name, known)):
            warnings.append(f"{name!r} is not a known class, but {near!r} is. If they are one, rename it.")
    return warnings


def _alike(name: str) -> str:
    """Letter case tells classes apart only where they are single letters."""
    return visible(composed(name)).casefold() if len(name) > 1 else name


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", _alike(name)) or name
