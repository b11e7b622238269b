"""The shipped parts. A recipe `method/benchmark` joins a method's part to a benchmark's part."""

import difflib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from cl_core.errors import InputError
from orchestration.config.yaml_text import read_yaml

_PARTS = Path(__file__).parents[1] / "recipes"
Block = dict[str, Any]
"""Settings as a recipe file holds them. Those that no paper or official code states stand under `inferred`."""


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    description: str
    settings: Block = {}


class MethodPart(_Part):
    title: str | None = None
    """The method's name in a paper's table. Without one, it is the file's name with a capital."""
    extends: str | None = None
    published: list[str] | None = None
    """The benchmarks and families on which its paper reports it."""
    paper: Block = {}
    benchmarks: dict[str, Block] = {}
    requires: Block = {}


class BenchmarkPart(_Part):
    extends: str | None = None
    """A benchmark whose settings it starts from, and whose particular settings each method takes here too."""
    papers: bool = False
    """Whether it is one of the papers' benchmarks, on which each method follows its own paper."""
    tasks: list[int] = []
    """Makes it a family, with a benchmark `family-N` for each."""
    requires: Block = {}
    """What holds whatever a method's paper does."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    family: str
    part: BenchmarkPart
    tasks: int | None


@dataclass(frozen=True)
class Recipe:
    lineage: list[MethodPart]
    """The method's part, after those that it extends."""
    benchmark: Benchmark

    @property
    def is_published(self) -> bool:
        lists = [part.published for part in self.lineage if part.published is not None]
        return bool(lists and {self.benchmark.name, self.benchmark.family} & set(lists[-1]))

    @property
    def needs_own_backbone(self) -> bool:
        """Whether the method exists on one backbone only, as CLIP's do."""
        return any("backbone" in part.requires | part.requires.get("inferred", {}) for part in self.lineage)


@cache
def methods() -> dict[str, MethodPart]:
    return {name: MethodPart(**document) for name, document in _documents("methods").items()}


@cache
def bases() -> dict[str, MethodPart]:
    """Parts that methods extend, and that are no method themselves."""
    return {name: MethodPart(**document) for name, document in _documents("bases").items()}


@cache
def benchmarks() -> dict[str, Benchmark]:
    found: dict[str, Benchmark] = {}
    for family, document in _documents("benchmarks").items():
        part = BenchmarkPart(**document)
        sizes: dict[str, int | None] = {f"{family}-{tasks}": tasks for tasks in part.tasks} or {family: None}
        found |= {name: Benchmark(name, family, part, tasks) for name, tasks in sizes.items()}
    return found


@cache
def pilot_protocol() -> Block:
    """The settings that `footing=pilot` gives every method."""
    return _Part(**_documents("protocols")["pilot"]).settings


def method_title(name: str) -> str:
    return methods()[name].title or name.capitalize()


def recipe_names() -> list[str]:
    return [f"{method}/{benchmark}" for method in methods() for benchmark in benchmarks()]


def find_recipe(name: str) -> Recipe:
    if (plain := name.strip().lower().replace("\\", "/")) not in (names := recipe_names()):
        if plain in methods():
            raise InputError(f"{plain} needs a benchmark, such as {plain}/digits, or {plain}/custom for your images.")
        nearest = difflib.get_close_matches(plain, names, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "`perennial recipes` lists them."
        raise InputError(f"{name!r} is neither a file nor a shipped recipe. {hint}")
    method, benchmark = plain.split("/")
    lineage = [methods()[method]]
    while parent := lineage[0].extends:
        lineage.insert(0, (methods() | bases())[parent])
    return Recipe(lineage, benchmarks()[benchmark])


def _documents(kind: str) -> dict[str, dict[str, Any]]:
    paths = sorted((_PARTS / kind).glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: read_yaml(path) for path in paths}
