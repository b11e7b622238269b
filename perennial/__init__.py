"""Continual learning on pretrained vision transformers: the commands, their results, and the parts of a method.

Each name is imported on first use, so PyTorch is loaded only to train or to predict.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cl_core.data.batches import Batch as Batch
    from cl_core.data.scenario import Task as Task
    from cl_core.errors import InputError as InputError
    from cl_core.methods.contract import Kept as Kept
    from cl_core.methods.contract import Method as Method
    from cl_core.methods.contract import MethodSettings as MethodSettings
    from cl_core.methods.contract import Output as Output
    from cl_core.methods.contract import Replay as Replay
    from cl_core.methods.contract import Report as Report
    from cl_core.methods.contract import Stage as Stage
    from cl_core.methods.contract import TaskWork as TaskWork
    from cl_core.methods.contract import linear_in_totals as linear_in_totals
    from cl_core.models.adapters import BlockAdapters as BlockAdapters
    from cl_core.models.adapters import Bottleneck as Bottleneck
    from cl_core.models.adapters import LowRank as LowRank
    from cl_core.models.backbone import Backbone as Backbone
    from cl_core.models.block import Prefix as Prefix
    from cl_core.settings import FROM_SECOND_TASK as FROM_SECOND_TASK
    from cl_core.settings import Weight as Weight
    from orchestration.errors import CheckFailed as CheckFailed
    from orchestration.errors import Interrupted as Interrupted
    from orchestration.errors import TrainingFailed as TrainingFailed
    from perennial.models import *  # noqa: F403
    from perennial.results import *  # noqa: F403
    from perennial.studies import *  # noqa: F403

_NAMES = {
    "perennial.studies": "check compare delete recipes report reproduce resume run status sweep ui upload",
    "perennial.results": "Comparison Run Scores Status Sweep Table",
    "perennial.models": "Evaluation ExportOptions Model Prediction calibrate evaluate export forget learn load "
    "merge predict remove_classes rename_classes train",
    "cl_core.errors": "InputError",
    "orchestration.errors": "CheckFailed Interrupted TrainingFailed",
    "cl_core.methods.contract": "Kept Method MethodSettings Output Replay Report Stage TaskWork linear_in_totals",
    "cl_core.data.batches": "Batch",
    "cl_core.data.scenario": "Task",
    "cl_core.models.adapters": "BlockAdapters Bottleneck LowRank",
    "cl_core.models.backbone": "Backbone",
    "cl_core.models.block": "Prefix",
    "cl_core.settings": "FROM_SECOND_TASK Weight",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # or a type checker would take a misspelt name for one of these
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
