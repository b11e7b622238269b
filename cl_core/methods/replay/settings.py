"""The settings of the replay methods."""

from typing import Annotated, Literal

from cl_core.methods.finetuning.settings import SlowLearnerSettings
from cl_core.settings import FROM_SECOND_TASK, Count, Weight


class ERSettings(SlowLearnerSettings):
    memory: Count = 2000
    """The most images that are kept. The classes so far get equal shares, rounded down."""
    memory_per_class: Count | None = None
    """Keep so many of each class instead, so that the memory grows."""
    selection: Literal["random", "herding"] = "random"
    """`herding` takes, one by one, the image that brings the kept ones' mean feature nearest to that of their class."""

    def ignored(self) -> dict[str, str]:
        return {"memory": "method.memory_per_class is set"} if self.memory_per_class else {}


class DERSettings(ERSettings):
    alpha: Annotated[Weight, FROM_SECOND_TASK] = 0.1
    """α: the weight of the squared error of the replayed images' logits."""
    beta: Annotated[Weight, FROM_SECOND_TASK] = 0.5
    """β: the weight of their cross-entropy. 0 gives plain DER."""


class ICaRLSettings(ERSettings):
    selection: Literal["random", "herding"] = "herding"
    """`herding` takes, one by one, the image that brings the kept ones' mean feature nearest to that of their class."""
