"""Explains running out of memory, which settings that are each within their limit can cause together."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cl_core.errors import InputError
from cl_core.training.experiment import Experiment

_FAILED_ALLOCATION = re.compile(
    "(can't|cannot) allocate memory|not enough memory|out of memory|bad_alloc|Invalid buffer size"
    "|size calculation overflowed|integer multiplication overflow|could not create a primitive$",
    re.IGNORECASE,
)
"""PyTorch raises a plain RuntimeError on every device but CUDA, so only its words tell."""
_SIZES = ("backbone.image_size", "ridge.width", "train.batch_size", "train.micro_batch_size")


@contextmanager
def memory_explained(experiment: Experiment) -> Iterator[None]:
    """Turn a failed allocation into an `InputError` that names the settings which decide the memory."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _FAILED_ALLOCATION.search(str(error)):
            raise
        values = experiment.in_effect()
        of_method = [key for key, value in values.items() if key.startswith("method.") and type(value) is int]
        sizes = ", ".join(f"{key}={values[key]}" for key in [*of_method, *_SIZES] if key in values)
        raise InputError(
            f"There is not enough memory for {sizes}. Lower one of them, or use a device with more. "
            "A smaller train.micro_batch_size holds fewer images at once, and leaves the batch as it is."
        ) from error
