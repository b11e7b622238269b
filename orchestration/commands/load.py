"""`orchestration.load`: open an exported model once, to predict many times."""

from orchestration.config.layers import Overrides
from orchestration.model.predictor import Predictor
from orchestration.storage.outputs import AnyPath


def load(model: AnyPath, overrides: Overrides = ()) -> Predictor:
    """The model in this folder. Its `predict` takes paths, encoded bytes, PIL images and uint8 arrays."""
    return Predictor(model, overrides)
