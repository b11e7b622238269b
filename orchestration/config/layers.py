"""Gathers settings from a recipe, the recipes that it extends, and overrides, before any is checked."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.config.catalogue import Block, Recipe, benchmarks, find_recipe, pilot_protocol
from orchestration.config.yaml_text import parse_yaml, read_yaml

Overrides = Mapping[str, Any] | Iterable[str]
"""Values by dotted key, or `key=value` texts as on the command line."""
PROTOCOL_KEYS = (
    "seed",
    "data.",
    "images.",
    "backbone.",
    "train.epochs",
    "train.first_epochs",
    "train.batch_size",
    "train.drop_last",
)
"""The keys that must agree for a fair comparison of methods. `footing` chooses whose values they take."""
_NAMES = ("data.source", "data.label_column", "backbone.name", "backbone.weights")
"""Keys whose value is the name of a user's file or column, which may start with a bracket."""
_MOST_FILES = 16


@dataclass(frozen=True)
class Layer:
    values: dict[str, Any]
    """By dotted key."""
    folder: Path | None = None
    """Where its relative paths start. Only what a user wrote has one."""
    file: Path | None = None
    recipe: Recipe | None = None
    """The shipped recipe whose first layer it is."""
    paper_protocol: bool = False
    """Whether it holds a paper's own protocol, which another `footing` replaces."""
    inferred: bool = False
    """Whether neither a paper nor its code states these values."""


def recipe_layers(recipe: str | os.PathLike[str], _extending: tuple[Path, ...] = ()) -> list[Layer]:
    if isinstance(recipe, type):
        raise InputError(f"{recipe.__name__} is not a recipe. Name one, and give the class as its method.name.")
    file = Path(os.path.expanduser(recipe))  # noqa: PTH111 (pathlib raises for an unknown user)
    if not _is_file(file):
        return shipped_layers(find_recipe(os.fspath(recipe)))
    if file.resolve() in _extending:
        raise InputError(f"{file} extends itself.")
    if len(_extending) == _MOST_FILES:
        raise InputError(f"{_extending[0]} extends a chain of more than {_MOST_FILES} files.")
    values = flatten(read_yaml(file), origin=f" in {file}")
    parent = values.pop("extends", None)
    own = Layer(values, file.absolute().parent, file)
    if parent is None:
        return [own]
    if not (isinstance(parent, str) and parent):
        raise InputError(f"extends in {file} is {parent!r}, but it should name one shipped recipe or one file.")
    beside = file.parent / parent.replace("\\", "/")
    return [*recipe_layers(beside if _is_file(beside) else parent, (*_extending, file.resolve())), own]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises for a name that is too long)


def shipped_layers(recipe: Recipe) -> list[Layer]:
    """Weakest first: the benchmark's part, then each method part from the general to the particular."""
    benchmark = recipe.benchmark
    base = benchmark.part.extends
    fixed = (flatten(benchmarks()[base].part.settings) if base else {}) | flatten(benchmark.part.settings)
    fixed |= {"data.tasks": benchmark.tasks} if benchmark.tasks else {}
    names = dict.fromkeys(filter(None, [base and benchmarks()[base].family, base, benchmark.family, benchmark.name]))
    layers = [Layer(fixed, recipe=recipe)]
    for part in recipe.lineage:
        particular = [part.benchmarks.get(name, {}) for name in names]
        if benchmark.part.papers:
            layers += [layer for block in (part.settings, part.paper, *particular) for layer in _layers_of(block)]
        else:
            layers += [
                replace(layer, values={key: value for key, value in layer.values.items() if key not in fixed})
                for layer in _layers_of(part.settings)
                if not layer.paper_protocol
            ]
            layers += [layer for block in particular for layer in _layers_of(block) if not layer.paper_protocol]
    blocks = [benchmark.part.requires, *(part.requires for part in recipe.lineage)]
    required = (layer for block in blocks for layer in _layers_of(block))
    return [*layers, *(replace(layer, paper_protocol=False) for layer in required)]


def _layers_of(block: Block) -> Iterator[Layer]:
    stated = {key: value for key, value in block.items() if key != "inferred"}
    for inferred, values in ((False, flatten(stated)), (True, flatten(block.get("inferred", {})))):
        for protocol in (False, True):
            if chosen := {key: value for key, value in values.items() if key.startswith(PROTOCOL_KEYS) == protocol}:
                yield Layer(chosen, paper_protocol=protocol, inferred=inferred)


def with_chosen_protocol(layers: list[Layer]) -> list[Layer]:
    """Apply `footing`, which chooses among layers and so is no setting of the result."""
    choices = [layer.values["footing"] for layer in layers if "footing" in layer.values]
    if not choices:
        return layers
    choice = str(choices[-1]).strip().lower()
    if choice not in ("paper", "common", "pilot"):
        raise InputError(f"footing is {choices[-1]!r}, but it should be 'paper', 'common' or 'pilot'.")
    if not any(layer.recipe for layer in layers):
        raise InputError("footing would be ignored, because these settings extend no shipped recipe. Remove it.")
    if choice == "pilot":
        layers = [_under_pilot(layer) for layer in layers]
    return [
        replace(layer, values={key: value for key, value in layer.values.items() if key != "footing"})
        for layer in layers
        if not (layer.paper_protocol and choice == "common")
    ]


def _under_pilot(layer: Layer) -> Layer:
    """PILOT's protocol joins the benchmark's layer. It fixes no epochs or batch size, so each paper keeps its own."""
    if layer.paper_protocol:
        return replace(layer, values={key: value for key, value in layer.values.items() if key.startswith("train.")})
    if not layer.recipe:
        return layer
    protocol = flatten(pilot_protocol())
    if layer.recipe.needs_own_backbone:  # which was not trained on unnormalised pixels
        del protocol["images.normalize"]
    return replace(layer, values=layer.values | protocol)


def override_layer(overrides: Overrides) -> Layer:
    if isinstance(overrides, Mapping):
        return Layer(flatten(overrides), Path.cwd())
    values = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, text = split_assignment(override)
        is_list = text.startswith("[") and key not in _NAMES
        values[key] = parse_yaml(text, f"The value of {key}") if is_list else text
    return Layer(values, Path.cwd())


def split_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"{text!r} is not a setting. Write key=value, such as train.epochs=2.")
    return plain_key(key), value


def plain_key(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def flatten(document: Mapping[str, Any], prefix: str = "", origin: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in document.items():
        key = prefix + plain_key(str(name))
        found = flatten(value, f"{key}.", origin) if isinstance(value, Mapping) else {key: value}
        if twice := found.keys() & values.keys():
            raise InputError(f"{min(twice)} is set twice{origin}. Remove one.")
        values |= found
    return values
