"""Names a method's class, so that workers, `resume` and an exported model can import it again."""

import ast
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from cl_core.methods import built_in_name
from orchestration.console.terminal import Terminal


class MethodNames:
    """Replaces classes by their names. `only_here` says whether one of them exists in this process alone."""

    def __init__(self) -> None:
        self.only_here = False

    def __call__(self, given: Any) -> Any:
        """Within lists and mappings too."""
        if isinstance(given, Mapping):
            return {key: self(value) for key, value in given.items()}
        if isinstance(given, list | tuple):
            return [self(value) for value in given]
        return self._name(given) if isinstance(given, type) else given

    def _name(self, method: type) -> str:
        module, name = method.__module__, method.__qualname__
        if "<locals>" in name:
            raise InputError(f"{method.__name__} is defined within a function. Move it to the top of a module.")
        if module == "__main__" and (module := _importable_script(name)) == "__main__":
            self.only_here = True
            with Terminal() as terminal:
                terminal.warn(
                    f"other processes cannot import {name}, so it trains in this one, and its model loads only where "
                    "the class is defined. Put it in a module, or start runs under `if __name__ == '__main__':`."
                )
        return built_in_name(method) or f"{module}:{name}"


def _importable_script(class_name: str) -> str:
    """The running script's module name, if importing that defines the class and does not repeat this call."""
    main = sys.modules["__main__"]
    file = Path(getattr(main, "__file__", ""))
    module = main.__spec__.name if main.__spec__ else file.stem
    if not (file.is_file() and file.suffix == ".py" and module.replace(".", "_").isidentifier()):
        return "__main__"
    body = ast.parse(file.read_bytes()).body
    running = [frame.lineno for frame in inspect.stack(0) if frame.frame.f_locals is vars(main)]
    guards = [node for node in body if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"]
    is_guarded = any(node.lineno <= line <= (node.end_lineno or 0) for node in guards for line in running)
    is_at_top = any(isinstance(node, ast.ClassDef) and node.name == class_name for node in body)
    return module if is_guarded and is_at_top else "__main__"
