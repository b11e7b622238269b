"""Lists what programs may rely on. `surface.json` is this script's output for the released commit:

PYTHONPATH=CHECKOUT_OF_ac3fee2 python PATH/TO/surface.py
"""

import argparse
import ast
import inspect
import json
import pkgutil
import runpy
import sys
import textwrap
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import orchestration
from cl_core.methods import METHODS
from cl_core.training.sequence import Learner
from orchestration.config.catalogue import recipe_names
from orchestration.config.schema import Config, nest
from tests.cl_core.methods.cases import NEEDS, scenario_of
from tests.tiny import TINY, KeepEverySnapshot

ROOT = Path(orchestration.__file__).parents[1]
LISTING = Path(__file__).with_name("surface.json")
NAMED_ELSEWHERE = [
    # by exported models and cluster files
    "orchestration.model.pyfunc:_load_pyfunc",
    "orchestration.cluster.hosts:Hosts",
    "orchestration.cluster.start",
    "orchestration.cluster.head",
    "orchestration.cluster.job",
    # by pyproject.toml and the Makefile
    "orchestration.cli:main",
    "orchestration.config.reference",
    # what `sweep` returns
    "orchestration.search.outcome:SweepResult",
    # within the programs that experiments/measures/launch.py holds as text
    "orchestration.launch.cluster:own_cluster",
    "orchestration.launch.machine:this_machine",
    "orchestration.launch.rendezvous:QuietTorchConfig",
]
PROGRAMS = ["perennial", "sweep_eta", "sweep_alpha", "sweep_fusion", "reproduce", "benchmark", "benchmark_scale"]
VARIANTS = {method: {"method.name": method} for method in METHODS} | {
    "gaussian": {"classifier": "gaussian", "gaussian.follow_drift": True},
    "ridge": {"classifier": "ridge", "ridge.width": 16},
}


def public_names():
    names = [*NAMED_ELSEWHERE, *(f"orchestration:{name}" for name in orchestration.__all__)]
    for file in (ROOT / "cl_core").rglob("*.py"):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(file.read_bytes()).body:
            defined = [node.name] if isinstance(node, ast.FunctionDef | ast.ClassDef) else []
            if isinstance(node, ast.Assign | ast.AnnAssign):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                defined = [part.id for part in ast.walk(target) if isinstance(part, ast.Name)]
            names += [f"{module}:{name}" for name in defined if not name.startswith("_")]
    for file in [*(ROOT / "examples").rglob("*.py"), *(ROOT / "experiments").rglob("*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("cl_core", "orchestration")):
                names += [f"{node.module}:{alias.name}" for alias in node.names]
    return sorted(set(names))


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith(("cl_core", "orchestration"))


def parameters(thing):
    """[name, kind] or [name, kind, default] for each. None for what is no function or class of ours."""
    thing = thing.__init__ if inspect.isclass(thing) and inspect.isfunction(thing.__init__) else thing
    if not (inspect.isroutine(inspect.unwrap(thing)) or inspect.isclass(thing)) or not is_ours(thing):
        return None
    try:
        found = inspect.signature(thing).parameters.values()
    except ValueError:  # an exception with the built-in constructor
        return None

    def default(value):
        return [] if value is inspect.Parameter.empty else [getattr(value, "__name__", repr(value).split(" at 0x")[0])]

    return [[each.name, each.kind.name, *default(each.default)] for each in found if each.name != "self"]


@cache
def members(cls):
    """Its public methods, fields and attributes, also those that only instances have."""
    found = set(cls.__members__) if issubclass(cls, Enum) else set()
    for base in filter(is_ours, cls.__mro__):
        found |= {*vars(base), *inspect.get_annotations(base)}
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                found |= {node.attr} if ast.unparse(node.value) == "self" else set()
    operators = {"__call__", "__len__", "__iter__", "__getitem__", "__truediv__", "__enter__"}
    return {name for name in found if not name.startswith("_") or name in operators}


def interface():
    listed = {}
    for name in public_names():
        listed[name] = parameters(thing := pkgutil.resolve_name(name))
        if inspect.isclass(thing) and is_ours(thing):
            listed |= {f"{name}.{m}": parameters(getattr(thing, m, None)) for m in sorted(members(thing))}
    return listed


def command_line(program):
    """For each argument: how many values it takes, its default, and whether it is required."""
    parsers = []

    def capture(parser, *_):
        parsers.append(parser)
        raise SystemExit

    patched = patch.object(argparse.ArgumentParser, "parse_known_args", capture)
    with patched, patch.object(sys, "path", [*sys.path, str(ROOT / "experiments")]), suppress(SystemExit):
        script = "orchestration/__main__" if program == "perennial" else f"experiments/{program}"
        runpy.run_path(str(ROOT / f"{script}.py"), run_name="__main__")

    def arguments(parser, prefix):
        for position, action in enumerate(parser._get_positional_actions(), start=1):
            yield f"{prefix} #{position}", [action.nargs, action.default, action.required]
            for command, inner in action.choices.items() if isinstance(action.choices, dict) else ():
                yield from arguments(inner, f"{prefix} {command}")
        for flag, action in parser._option_string_actions.items():
            yield f"{prefix} {flag}", [action.nargs, action.default, action.required]

    return dict(arguments(parsers[0], program))


def defaults(method):
    return {key: value for key, value, _ in Config(method={"name": method}).leaves()}


def tensor_shapes(variant):
    """Of the checkpoints within and after the second task."""
    small = TINY | {"data.classes": 4, "data.tasks": 2, "data.train_per_class": 2, "data.test_per_class": 1}
    small |= {"train.epochs": 1, "images.augment": []}
    config = Config(**nest(small | VARIANTS[variant] | NEEDS.get(variant, {})))
    Learner(config, scenario_of(config)).run(listener := KeepEverySnapshot())
    last_two = listener.snapshots[-2:]
    return {name: list(value.shape) for snapshot in last_two for name, value in snapshot.tensors.items()}


def main():
    from orchestration.search.sharing import _opening_key

    configs = {variant: SimpleNamespace(config=Config(**nest(values))) for variant, values in VARIANTS.items()}
    configs["examples"] = SimpleNamespace(config=Config(method={"name": "examples.steady_prompt:SteadyPrompt"}))
    listing = {
        "interface": interface(),
        "arguments": {name: found for program in PROGRAMS for name, found in command_line(program).items()},
        "defaults": {method: defaults(method) for method in METHODS},
        "recipes": {"names": recipe_names()},
        "tensors": {variant: tensor_shapes(variant) for variant in VARIANTS},
        "shared_first_tasks": {
            _opening_key(trial, {"data": "d", "backbone": "b"}): trial.config.nested() for trial in configs.values()
        },
    }
    sections = (
        f' "{section}": {{\n' + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n }"
        for section, entries in listing.items()
    )
    LISTING.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main()
