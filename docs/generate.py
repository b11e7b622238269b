"""Writes the manual's reference pages from the code: `make docs`."""

import ast
import contextlib
import inspect
import io
import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from unittest import mock

import perennial
from orchestration.cli import main
from orchestration.config.reference import settings_reference

_COMMANDS = """# Commands

`RECIPE` is a [shipped name or a YAML file](recipes.md), and `key=value` changes a [setting](settings.md).
`python -m perennial` is the same as `perennial`, and each command is also a [Python function](python.md).
`make docs` generates this page from the commands' `--help`.

| exit status | meaning | what the Python function raises |
|--:|---|---|
| 0 | done | nothing |
| 1 | a run or trial failed | `TrainingFailed` |
| 2 | bad input | `InputError` |
| 130 | interrupted | `Interrupted` |

| environment variable | meaning |
|---|---|
| `PERENNIAL_STORAGE` | Where runs are stored: a folder, or a URI that pyarrow opens. The default is `./runs` |
| `PERENNIAL_CACHE` | The [cache's](data.md#the-cache) absolute path. The default is `~/.cache/perennial` |
| `PERENNIAL_OFFLINE` | With `1`, no data set is downloaded |
| `PERENNIAL_CLUSTER` | A [cluster's](cluster.md) file. The default is `./cluster.yaml`, if that is up |
| `RAY_ADDRESS` | Any other running Ray cluster. With neither, each command starts and ends a Ray of its own |
| `MLFLOW_TRACKING_URI`, `MLFLOW_EXPERIMENT_NAME` | Another [MLflow store or experiment](tracking.md#mlflow) |
| `HF_TOKEN` | The token for a gated or private [backbone](backbones.md) |
"""

_PYTHON = """# Python

All these names come from `import perennial`, which loads PyTorch only when it is needed.
`make docs` generates this page from their docstrings.

- `overrides` is a dictionary of [settings](settings.md), such as `{"train.lr": 0.01}`, or a list of `key=value`.
- `storage`, `cluster` and the other options mean what [the commands'](commands.md) flags of those names mean.
- The functions print progress and warnings, and return what a command would print as a table.
- A method's class can stand in place of its name, as `method.name` or among the recipes of `compare`.
- In a script, start training under `if __name__ == "__main__":`, because other processes may import the script again.
"""

_SECTIONS = {
    "Training and managing runs": ["perennial.studies"],
    "Results": ["perennial.results"],
    "Exported models": ["perennial.models"],
    "Errors": ["cl_core.errors", "orchestration.errors"],
}
_OTHER_NAMES = "Writing a method"


def pages() -> dict[str, str]:
    return {"settings.md": settings_reference(), "commands.md": commands_reference(), "python.md": python_reference()}


def commands_reference() -> str:
    names = re.findall(r"^    ([a-z-]+)", _help(), re.MULTILINE)
    return _COMMANDS + "".join(f"\n## {name}\n\n```text\n{_help(name)}```\n" for name in names)


def _help(*words: str) -> str:
    with (
        mock.patch.dict(os.environ, COLUMNS="120", NO_COLOR="1"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        main([*words, "--help"])
    return re.sub(r"  -h, --help .*\n", "", printed.getvalue()).removesuffix("\noptions:\n")


def python_reference() -> str:
    sections: dict[str, list[str]] = {title: [] for title in [*_SECTIONS, _OTHER_NAMES]}
    for name, module in perennial._MODULES.items():
        title = next((title for title, modules in _SECTIONS.items() if module in modules), _OTHER_NAMES)
        sections[title].append(f"\n### {name}\n\n```python\n{_stub(name, module)}\n```\n")
    return _PYTHON + "".join(f"\n## {title}\n{''.join(entries)}" for title, entries in sections.items())


def _stub(name: str, module: str) -> str:
    """A name's definition as it is written, without code and private members. A class has its private bases' too."""
    found = getattr(perennial, name)
    home = sys.modules[found.__module__] if inspect.isclass(found) else import_module(module)
    lines = inspect.getsource(home).splitlines()
    definitions = dict(_definitions(ast.parse("\n".join(lines)).body))
    node, docstring = definitions[name]
    stub = _declaration(lines, node, docstring)
    if isinstance(node, ast.ClassDef):
        hidden = [base.id for base in node.bases if isinstance(base, ast.Name) and base.id.startswith("_")]
        stub[0] = re.sub(r"\(_\w+\)|, _\w+", "", stub[0])
        for owner in [*(definitions[base][0] for base in hidden), node]:
            for member, (own, text) in _definitions(owner.body):
                is_shown = text or not isinstance(own, ast.FunctionDef) or member == "__init__"
                if is_shown and (member == "__init__" or not member.startswith("_")):
                    stub += ["", *_declaration(lines, own, text)]
    return re.sub(r" = field\(repr=False\)", "", "\n".join(stub)).replace(":\n\n", ":\n")


def _definitions(body: list[ast.stmt]) -> Iterator[tuple[str, tuple[ast.stmt, ast.stmt | None]]]:
    """Each function, class and variable, with its docstring."""
    for node, following in pairwise([*body, None]):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                following = node.body[0]
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                pass
            case _:
                continue
        is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
        yield name, (node, following if is_text else None)


def _declaration(lines: list[str], node: ast.stmt, docstring: ast.stmt | None) -> list[str]:
    has_body = isinstance(node, ast.FunctionDef | ast.ClassDef)
    shown = lines[node.lineno - 1 : node.body[0].lineno - 1 if has_body else node.end_lineno]
    if isinstance(node, ast.FunctionDef) and "property" in map(ast.unparse, node.decorator_list):
        shown.insert(0, "    @property")
    if docstring:
        return shown + lines[docstring.lineno - 1 : docstring.end_lineno]
    return [*shown[:-1], f"{shown[-1]} ..."] if isinstance(node, ast.FunctionDef) else shown


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text)
