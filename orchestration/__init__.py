"""Perennial's commands as Python functions. Each is imported on first use, so that `--help` answers at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cl_core.errors import InputError
from orchestration.errors import Interrupted, TrainingFailed

if TYPE_CHECKING:
    from orchestration.commands.check import check
    from orchestration.commands.export import export
    from orchestration.commands.learn import learn
    from orchestration.commands.predict import predict
    from orchestration.commands.recipes import recipes
    from orchestration.commands.report import report
    from orchestration.commands.reproduce import reproduce
    from orchestration.commands.resume import resume
    from orchestration.commands.run import run
    from orchestration.commands.status import status
    from orchestration.commands.sweep import sweep
    from orchestration.commands.ui import ui
    from orchestration.commands.upload import upload

__all__ = [
    "InputError",
    "Interrupted",
    "TrainingFailed",
    "check",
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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"orchestration.commands.{name}"), name)
