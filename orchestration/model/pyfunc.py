"""What `mlflow.pyfunc.load_model` and `mlflow models serve` call."""

import base64
import binascii
import os
import re
import sys
from functools import cache
from typing import Any

from cl_core.errors import InputError
from orchestration.model.images import listed
from orchestration.model.predictor import Predictor

_TEXT = re.compile(rb"[A-Za-z0-9+/=\r\n]+|[ -~]+")
"""Base64, or one printable line, such as a path. No image file is either."""
_LONGEST_ERROR = 600


class _Model:
    def __init__(self, path: str) -> None:
        self._predictor = Predictor(path)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Images, alone, in a list or in a frame's `image` or first column, to a frame of `label` and `probability`."""
        import pandas
        from mlflow.exceptions import MlflowException

        params, is_served = params or {}, _is_served()
        reject = params.get("reject") or None
        try:
            images = _images_in(model_input)
            if is_served:
                images = [_sent_bytes(image, number) for number, image in enumerate(images, start=1)]
            rows = self._predictor.predict(images, top_k=params.get("top_k", 1), reject=reject)
        except InputError as error:
            if is_served:  # the server answers any other error with "unexpected error" and a traceback
                raise MlflowException.invalid_parameter_value(str(error)) from None
            raise
        frame = pandas.DataFrame(rows, columns=["label", "probability", *(["novelty"] if reject else [])])
        if reject:  # a column of text would turn None into NaN, which JSON lacks
            frame["label"] = pandas.Series([row["label"] for row in rows], dtype=object)
        return frame


def _images_in(model_input: Any) -> list[Any]:
    import pandas

    if isinstance(model_input, pandas.DataFrame | dict):
        if not (columns := list(model_input)):
            return []
        model_input = model_input["image" if "image" in columns else columns[0]]
    return [item.get("image") if isinstance(item, dict) else item for item in listed(model_input)]


def _is_served() -> bool:
    """Whether the input is a client's. MLflow passes a CSV or Parquet request's text on as it does a caller's paths."""
    return os.environ.get("_MLFLOW_IS_IN_SERVING_ENVIRONMENT") == "true"  # its server sets this as it starts


def _sent_bytes(image: Any, number: int) -> bytes:
    """An encoded image, and never a path. MLflow has undone the base64 for some forms of request only."""
    if isinstance(image, bytes) and not _TEXT.fullmatch(image):
        return image
    try:
        return base64.b64decode(b"".join((image.encode() if isinstance(image, str) else image).split()), validate=True)
    except (binascii.Error, AttributeError, UnicodeError):
        raise InputError(f"Image {number} is not base64. Send an image file's bytes: a server opens no path.") from None


@cache
def _let_our_inputs_pass() -> None:
    """MLflow forces a caller's input into the signature's frame, which a list of paths or an array does not survive.

    This exempts Perennial's models, which check their input themselves. Requests are still parsed by the signature.
    """
    import mlflow.pyfunc

    enforce = mlflow.pyfunc._enforce_schema

    def enforce_for_others(data: Any, schema: Any, flavor: str | None = None) -> Any:
        return data if flavor == __name__ else enforce(data, schema, flavor)

    mlflow.pyfunc._enforce_schema = enforce_for_others  # type: ignore[attr-defined]


@cache
def _shorten_errors_of(server: Any) -> None:
    """The server quotes a failed request, whatever its size: before the model's reason, or after its parser's."""
    from mlflow.exceptions import MlflowException

    answer = server.invocations

    def invocations(*arguments: Any) -> Any:
        try:
            return answer(*arguments)
        except MlflowException as error:
            reason = error.message.rpartition("'. \nError: ")[2].partition("\nInput: ")[0]
            error.message = reason[:_LONGEST_ERROR]
            raise

    server.invocations = invocations


def _load_pyfunc(path: str) -> _Model:
    if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
        _shorten_errors_of(server)
    _let_our_inputs_pass()
    return _Model(path)
