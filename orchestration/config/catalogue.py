"""The shipped recipes. `method/benchmark` joins a method's part to a benchmark's part."""

import difflib
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.config.yaml_text import read_yaml

_PARTS = Path(__file__).parents[1] / "recipes"


def descriptions(kind: str) -> dict[str, str]:
    """The `methods` or the `benchmarks`, each with its one-line description."""
    return {path.stem: read_yaml(path)["description"] for path in sorted((_PARTS / kind).glob("*.yaml"))}


def recipe_names() -> list[str]:
    benchmarks = descriptions("benchmarks")
    return [f"{method}/{benchmark}" for method in descriptions("methods") for benchmark in benchmarks]


def shipped_settings(name: str) -> list[dict[str, Any]]:
    """The recipe's groups of settings, weakest first: the method's, the benchmark's, the method's on it."""
    if name not in (names := recipe_names()):
        nearest = difflib.get_close_matches(name.lower(), names, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "`perennial recipes` lists them."
        raise InputError(f"{name!r} is neither a file nor a shipped recipe. {hint}")
    method_name, benchmark_name = name.split("/")
    method = read_yaml(_PARTS / "methods" / f"{method_name}.yaml")
    benchmark = read_yaml(_PARTS / "benchmarks" / f"{benchmark_name}.yaml")
    return [method["settings"], benchmark["settings"], method.get("benchmarks", {}).get(benchmark_name, {})]
