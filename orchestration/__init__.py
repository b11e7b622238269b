"""Perennial's commands as Python functions. Each is imported on first use, so that `--help` answers at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cl_core.errors import InputError
from orchestration.errors import CheckFailed, Interrupted, TrainingFailed

if TYPE_CHECKING:
    from orchestration.commands.browse import recipes, report, status
    from orchestration.commands.calibrate import calibrate
    from orchestration.commands.check import check
    from orchestration.commands.compare import compare
    from orchestration.commands.delete import delete
    from orchestration.commands.edit import forget, merge, remove_classes, rename_classes
    from orchestration.commands.evaluate import evaluate
    from orchestration.commands.export import export
    from orchestration.commands.learn import learn
    from orchestration.commands.load import load
    from orchestration.commands.predict import predict
    from orchestration.commands.reproduce import reproduce
    from orchestration.commands.run import resume, run, sweep
    from orchestration.commands.train import train
    from orchestration.commands.ui import ui
    from orchestration.commands.upload import upload

__all__ = [
    "CheckFailed",
    "InputError",
    "Interrupted",
    "TrainingFailed",
    "calibrate",
    "check",
    "compare",
    "delete",
    "evaluate",
    "export",
    "forget",
    "learn",
    "load",
    "merge",
    "predict",
    "recipes",
    "remove_classes",
    "rename_classes",
    "report",
    "reproduce",
    "resume",
    "run",
    "status",
    "sweep",
    "train",
    "ui",
    "upload",
]
_MODULES = {
    **dict.fromkeys(("recipes", "report", "status"), "browse"),
    **dict.fromkeys(("resume", "run", "sweep"), "run"),
    **dict.fromkeys(("forget", "merge", "remove_classes", "rename_classes"), "edit"),
}
"""Where a command does not have a module of its own name."""


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"orchestration.commands.{_MODULES.get(name, name)}"), name)
