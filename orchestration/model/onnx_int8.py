"""Rewrites the backbone's linear layers in an ONNX graph as products of 8-bit integers, in standard operators."""

from typing import Any

import numpy as np
from onnxscript import ir, optimizer, rewriter

_WEIGHT_LEVELS = 63
"""One bit is left unused, since x86 processors without VNNI add pairs of products in 16 bits, which would overflow."""
_TOKEN_LEVELS = 127


def quantise(model: ir.Model, width: int) -> None:
    """Weights get a scale for each output. Each token gets its own as it passes, so no answer depends on its batch."""
    optimizer.fold_constants(model, should_fold=lambda node: node.op_type in ("Slice", "Transpose"))
    rule = rewriter.pattern.RewriteRule(
        lambda op, tokens, weight: op.MatMul(tokens, weight),
        _Products().of,
        lambda _, tokens, weight: _is_linear_layer(tokens, weight, width),
    )
    rule.apply_to_model(model)
    optimizer.remove_unused_nodes(model)


def _is_linear_layer(tokens: ir.Value, weight: ir.Value, width: int) -> bool:
    """Routers, the classifier and the novelty score are narrower, or read one row an image. They stay as they are."""
    if weight.const_value is None or tokens.shape is None or weight.dtype != ir.DataType.FLOAT:
        return False
    shape = weight.const_value.shape.numpy()
    return tokens.shape.rank() > 2 and len(shape) == 2 and min(shape) >= width


class _Products:
    """Stores each weight once, however many passes use it."""

    def __init__(self) -> None:
        self._stored: dict[str, list[ir.Value]] = {}

    def of(self, op: Any, tokens: ir.Value, weight: Any) -> ir.Value:
        def constant(value: Any) -> ir.Value:
            return op.Constant(value=ir.tensor(np.asarray(value)))

        if weight.name not in self._stored:
            values = weight.const_value.numpy()
            scales = np.abs(values).max(0).clip(min=1e-12) / _WEIGHT_LEVELS
            parts = {"int8": (values / scales).round().astype(np.int8), "scales": scales}
            parts["zeros"] = np.zeros(len(scales), np.int8)
            self._stored[weight.name] = [
                op.initializer(ir.tensor(part, name=f"{weight.name}.{name}")) for name, part in parts.items()
            ]
        last = constant([-1])
        largest = op.Max(op.ReduceMax(tokens, last), op.Neg(op.ReduceMin(tokens, last)), constant(np.float32(1e-12)))
        grid = constant(np.float32(1 / _TOKEN_LEVELS)), constant(np.uint8(128))
        rounded = op.DequantizeLinear(op.QuantizeLinear(op.Mul(tokens, op.Reciprocal(largest)), *grid), *grid)
        return op.Mul(op.MatMul(rounded, op.DequantizeLinear(*self._stored[weight.name], axis=1)), largest)
