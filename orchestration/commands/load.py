"""`orchestration.load`: open an exported model once, to predict many times."""

from typing import TYPE_CHECKING

from orchestration.config.layers import Overrides
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath

if TYPE_CHECKING:
    from orchestration.model.predictor import Predictor


def load(model: AnyPath, overrides: Overrides = ()) -> "Predictor":
    """The model in this folder. Its `predict` takes paths, encoded bytes, PIL images and uint8 arrays."""
    find_model(model)
    from orchestration.model.predictor import Predictor  # after that check, since PyTorch takes seconds

    return Predictor(model, overrides)
