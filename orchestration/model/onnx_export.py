"""Writes a model as ONNX: one graph from normalised pixels to probabilities, and a script that runs it."""

import json
import logging
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cl_core.data.progress import Report, unreported
from cl_core.errors import InputError
from cl_core.training.model import ContinualModel
from orchestration.model.exported import ExportedModel
from orchestration.model.onnx_agreement import Agreement, CheckImages, measure_agreement
from orchestration.model.onnx_int8 import quantise
from orchestration.model.predictor import assess

ONNX, SCRIPT = "model.onnx", "predict.py"
_PREPROCESSING = ("size", "resize", "centre_share", "interpolation", "mean", "std")
_STEPS = (
    "turn the image upright by its EXIF orientation",
    "scale 16-bit or float values to 8 bits, from the [black, white] of their kind in pixel_ranges",
    "put white under transparency, and convert to RGB",
    "resize both sides (stretch) or the short-side to round(size / centre_share), and cut out the centre of size",
    "divide by 255, subtract mean and divide by std",
)
_REJECTED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)


class _Graph(nn.Module):
    def __init__(self, model: ContinualModel, rows: list[int]) -> None:
        super().__init__()
        self.model, self.method, self.rows = model, model.method.requires_grad_(False), torch.tensor(rows)
        self.pretrained = model.pretrained() if model.novelty_is_pretrained else None

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        _, probabilities, novelty = assess(self.model, self.rows, images, self.pretrained)
        return (probabilities.float(),) if novelty is None else (probabilities.float(), novelty.float())


def write_onnx(
    exported: ExportedModel, folder: Path, int8: CheckImages | None = None, report: Report = unreported
) -> Agreement | None:
    """With images for `int8`, the backbone is quantised, and the result says how it did on them."""
    model = exported.restored({"device": "cpu", "train.precision": "float32"})
    size, calibration = model.backbone.image_size, model.calibration
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Graph(model, exported.rows).eval(),
                (torch.zeros(2, 3, size, size),),
                input_names=["images"],
                output_names=["probabilities", *(["novelty"] if calibration.is_fitted else [])],
                dynamic_shapes=({0: torch.export.Dim("n")},),
                custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        name = exported.description["config"]["method"]["name"]
        raise InputError(f"The method {name} cannot be written as ONNX: {reason}. Remove --onnx.") from None
    assert program
    agreement = _quantised(program, model, int8, folder, report) if int8 else None
    metadata = {
        "labels": exported.class_names,
        "preprocessing": {key: exported.description["preprocessing"][key] for key in _PREPROCESSING}
        | {"pixel_ranges": exported.pixel_ranges or {}, "steps": _STEPS},
        "calibrated": calibration.is_fitted,
    }
    if calibration.is_fitted:
        shift = agreement.novelty_shift if agreement else 0
        metadata["novelty_thresholds"] = {share: calibration.threshold(share) + shift for share in _REJECTED_SHARES}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, with this machine's paths
    program.save(folder / ONNX)
    shutil.copyfile(Path(__file__).with_name("onnx_predict.py"), folder / SCRIPT)
    return agreement


def _quantised(
    program: torch.onnx.ONNXProgram, model: ContinualModel, images: CheckImages, folder: Path, report: Report
) -> Agreement:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        program.save(before := Path(scratch, "float32.onnx"))
        quantise(program.model, model.backbone.width)
        program.save(after := Path(scratch, "int8.onnx"))
        return measure_agreement((before, after), model, images, report)


def _stable_sort(values: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's TopK puts the lower index first among equals, as a stable sort does."""
    from onnxscript import opset18

    length: Any = opset18.Constant(value_ints=[values.shape[dim]])
    return opset18.TopK(values, length, axis=dim, largest=int(descending))
