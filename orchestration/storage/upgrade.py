"""Brings what earlier releases stored into today's form, as it is read. No stored file is changed.

Their tensors are converted in `cl_core.training.upgrade`.
"""

from itertools import takewhile
from typing import Any

Document = dict[str, Any]
_SECONDS_TO_WRITE_A_REPORT = 2


def progress(stored: Document) -> Document:
    """Before 0.2.0 there were no `steps`, and a loss part had no None for the steps before it began."""
    losses = dict(stored["losses"])
    if "steps" not in stored:
        # Parts are listed in order of appearance. One that is listed before a complete part began at step 1. Any other
        # is taken to have lasted to the end.
        total = max(map(len, losses.values()), default=0)
        for part in takewhile(lambda part: len(losses[part]) < total, reversed(stored["losses"])):
            losses[part] = [None] * (total - len(losses[part])) + losses[part]
    return {"evaluation_seconds": 0.0} | stored | {"losses": losses}


def results(stored: Document) -> Document:
    """For reports. 0.1.0, which recorded no `precision`, counted buffers among the trained parameters."""
    return stored if "precision" in stored else stored | {"precision": None, "trained_parameters": None}


def unrecorded_precision(stored: Document, device: str) -> str | None:
    """For a study's record or a model. Up to 0.2.0, `train.precision=auto` was float32 on every processor."""
    is_earlier = stored.get("versions", {}).get("perennial", "").startswith(("0.1.", "0.2."))
    return "float32" if is_earlier and device == "cpu" else None


def mlflow_loss_key(part: str, first_step: int, logged_steps: list[int]) -> str:
    """0.1.0 logged a late loss part from step 1. MLflow cannot delete points, so the right curve gets another key."""
    return f"loss_corrected/{part}" if any(step < first_step for step in logged_steps) else f"loss/{part}"


def unchanged_report_files(listed: list[str], listed_at: float, modified: dict[str, float]) -> dict[str, bool]:
    """Up to 0.2.0 a report had no checksums, only a list of its files, which was written last."""
    return {name: modified[name] <= listed_at + _SECONDS_TO_WRITE_A_REPORT for name in listed if name in modified}


def model_description(stored: Document) -> Document:
    """It keeps its `format` and `checksums`, which describe the files as they are."""
    config = stored["config"]
    unrecorded = {"precision": None, "calibrated": False, "learned_images": None, "knows_all_its_images": False}
    description = unrecorded | {key: value for key, value in stored.items() if key != "calibration_samples"}
    return description | {
        "config": config | {"backbone": {"pooling": "class-token"} | config["backbone"]},  # as 0.1.0 read every one
        "preprocessing": {"pixel_ranges": None} | stored["preprocessing"],  # up to 0.2.0, each image had its own
    }


def has_one_tensor_file(description: Document) -> bool:
    """In format 1, `state.safetensors` also holds what only updates need."""
    return description["format"] == 1
