"""Finds the settings that a method inherits when `method.name` puts it on another method's recipe."""

from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any

from cl_core.errors import InputError
from orchestration.config.catalogue import find_recipe, methods
from orchestration.config.layers import Layer, shipped_layers
from orchestration.config.resolve import explicit_values, resolve
from orchestration.console.formats import show_value


def inheritance_warnings(layers: list[Layer], swept: dict[str, Any]) -> Iterator[str]:
    """A warning for each shipped method that would train with another's settings. `swept` holds values by key."""
    names = swept.get("method.name") or [explicit_values(layers)["method.name"]]
    for name in (name for name in names if name in methods()):  # a user's class has no recipe of its own
        recipe = layers[0].recipe
        inherited = _from_shipped(layers, name, swept) if recipe else _from_file(layers, name, swept)
        if inherited:
            benchmark = recipe.benchmark.name if recipe else "BENCHMARK"
            first = explicit_values([layer for layer in layers if layer.folder is None] or layers[:1])["method.name"]
            rivals = dict.fromkeys(other for other in (first, *names) if other in methods())
            verb = "would train" if "method.name" in swept else "trains"
            yield (
                f"{name} {verb} with another method's settings: {', '.join(inherited)}. To compare methods on their "
                f"own settings, use `perennial compare {' '.join(f'{rival}/{benchmark}' for rival in rivals)}`."
            )


def _from_shipped(layers: list[Layer], name: str, swept: Collection[str]) -> list[str]:
    """The settings that differ from the method's own recipe for this benchmark, and that the user did not choose."""
    shipped = list(takewhile(lambda layer: layer.folder is None, layers))
    chosen = {key: value for layer in layers[len(shipped) :] for key, value in layer.values.items()}
    recipe = layers[0].recipe
    assert recipe
    method = Layer({"method.name": name})
    if explicit_values(shipped)["method.name"] == name:
        return []
    common = Layer({key: value for key, value in chosen.items() if key == "footing"})
    try:
        now = resolve([*shipped, common, method]).identity()
        own = resolve([*shipped_layers(find_recipe(f"{name}/{recipe.benchmark.name}")), common]).identity()
    except InputError:  # only the user's overrides make these settings valid for this method
        return _from_file(layers, name, swept)
    return [
        f"{key}={show_value(now[key])} (its own: {show_value(own[key])})"
        for key in now
        if key in own and now[key] != own[key] and key not in {*chosen, *swept, "data.validation"}
    ]


def _from_file(layers: list[Layer], name: str, swept: Collection[str]) -> list[str]:
    """The method's settings and the learning rate, where the layers that named another method decide them."""
    others = [at for at, layer in enumerate(layers) if str(layer.values.get("method.name", name)).lower() != name]
    if not others:
        return []
    chosen = {"method.name", *swept, *(key for layer in layers[others[-1] + 1 :] for key in layer.values)}
    values = explicit_values([*layers[: others[-1] + 1], Layer({"method.name": name})])
    keys = [key for key in values if key.startswith(("method.", "train.lr")) and key not in chosen]
    return [f"{key}={show_value(values[key])}" for key in keys]
