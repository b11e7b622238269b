"""Hashes the code of a method. Comments, docstrings and layout do not count."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_PERENNIAL = ("cl_core", "orchestration", "perennial")
last_hashed: dict[str, str | None] = {}
"""By method name: what `own_code_hash` last found in this process."""
_as_imported: dict[str, tuple[ModuleSpec, str]] = {}
"""By module name: its spec, which a reload replaces, and its code when it was first checked with that spec."""


def own_code_hash(name: str) -> str | None:
    """Hash a user's method, with every module of the user's that it imports, directly or not. None for one of ours.

    Libraries are left out, Perennial among them, so that upgrading them changes nothing.
    """
    if (trees := _own_code(name)) is None:
        return None
    last_hashed[name] = hashlib.sha256("\0".join(sorted(trees.values())).encode()).hexdigest()
    return last_hashed[name]


def edited_since_import(name: str) -> list[str]:
    """The modules of a user's method of which this process still runs an earlier version, as a notebook may."""
    edited = []
    for module, code in (_own_code(name) or {}).items():
        if spec := getattr(sys.modules.get(module), "__spec__", None):
            if module not in _as_imported or _as_imported[module][0] is not spec:
                _as_imported[module] = spec, code
            elif _as_imported[module][1] != code:
                edited.append(module)
    return edited


def _own_code(name: str) -> dict[str, str] | None:
    """By module name."""
    from cl_core.methods import find_method  # here, since reading a record must not import PyTorch

    module = (method := find_method(name)).__module__
    if _is_ours(module):
        return None
    trees: dict[str, str] = {}
    waiting = [module]
    if module == "__main__" and _source_of(module) is None:
        trees[module] = "\n".join(_live_code(method, set(), waiting))
    while waiting:
        if (current := waiting.pop()) in trees or _is_ours(current) or (file := _source_of(current)) is None:
            continue
        if _is_installed(file) and current.partition(".")[0] != module.partition(".")[0]:
            continue
        with suppress(OSError, SyntaxError):  # a file may be mid-edit
            tree = _WithoutScript().visit(parse_code(file))
            trees[current] = ast.unparse(tree)  # unlike `ast.dump`, it hardly changes with Python's version
            waiting += _imports(tree, current if file.stem == "__init__" else current.rpartition(".")[0])
    return trees


def extends_a_shipped_method(name: str) -> bool:
    from cl_core.methods import find_method
    from cl_core.methods.contract import Method

    return any(issubclass(b, Method) and b is not Method and _is_ours(b.__module__) for b in find_method(name).__mro__)


def parse_code(file: Path) -> ast.AST:
    return _WithoutDocstrings().visit(ast.parse(file.read_bytes()))


def _live_code(value: object, seen: set[int], modules: list[str]) -> Iterator[str]:
    """Describe what a notebook defined, which has no file, and all of it that this uses. Others' join `modules`."""
    value = getattr(value, "__func__", value)  # of a static or class method
    inner: list[object] = []
    if isinstance(value, int | float | str | None):
        yield repr(value)
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, list | tuple | dict):
            inner = [*value, *(value.values() if isinstance(value, dict) else ())]
        elif isinstance(value, property):
            inner = [value.fget]
        elif inspect.iscode(value):
            known = vars(sys.modules["__main__"])
            inner = [value.co_code.hex(), *value.co_names, *value.co_consts, *map(known.get, value.co_names)]
        elif (home := inspect.getmodule(value)) and home.__name__ != "__main__":
            modules.append(home.__name__)
        elif inspect.isfunction(value):
            inner = [inspect.unwrap(value).__code__, *(value.__defaults__ or ())]
        elif inspect.isclass(value):
            members = (each for key, each in vars(value).items() if inspect.isroutine(each) or key[0] != "_")
            inner = [*(base.__name__ for base in value.__bases__), *value.__bases__, *members]
    for each in inner:
        yield from _live_code(each, seen, modules)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """All names that may be modules, also those that a function imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (origin := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _source_of(module: str) -> Path | None:
    """Find a module's file without running it."""
    if module == "__main__":
        with suppress(TypeError):  # a notebook has no file
            return Path(inspect.getfile(sys.modules[module]))
        return None
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in inner:
        places = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(part, places) if places else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in _PERENNIAL


def _is_installed(file: Path) -> bool:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(map(file.is_relative_to, libraries)) or bool({"site-packages", "dist-packages"} & set(file.parts))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        """A docstring can stand in its place."""


class _WithoutScript(ast.NodeTransformer):
    """A method's file may also start its runs, and adding a seed there changes no method."""

    def visit_If(self, node: ast.If) -> ast.If | None:
        return None if ast.unparse(node.test) == "__name__ == '__main__'" else node
