"""Perennial's commands as Python functions. Each is imported on first use, so that `--help` answers at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cl_core.errors import InputError
from orchestration.errors import Interrupted, TrainingFailed

if TYPE_CHECKING:
    from orchestration.commands.browse import export, recipes, report, status
    from orchestration.commands.check import check
    from orchestration.commands.compare import compare
    from orchestration.commands.delete import delete
    from orchestration.commands.learn import learn
    from orchestration.commands.predict import predict
    from orchestration.commands.reproduce import reproduce
    from orchestration.commands.train import resume, run, sweep
    from orchestration.commands.ui import ui
    from orchestration.commands.upload import upload

__all__ = [
    "InputError",
    "Interrupted",
    "TrainingFailed",
    "check",
    "compare",
    "delete",
    "export",
    "learn",
    "predict",
    "recipes",
    "report",
    "reproduce",
    "resume",
    "run",
    "status",
    "sweep",
    "ui",
    "upload",
]
_MODULES = {
    **dict.fromkeys(("export", "recipes", "report", "status"), "browse"),
    **dict.fromkeys(("resume", "run", "sweep"), "train"),
}
"""Where a command does not have a module of its own name."""


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"orchestration.commands.{_MODULES.get(name, name)}"), name)
