"""Quicker ways through a block on an x86 processor than PyTorch's own. They change only the rounding."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

NARROWEST = 192
"""A narrower backbone spends its time in Python, and is left alone."""
TOKENS_AT_ONCE = 2048
"""Their activations stay in the processor's cache."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def has_bf16() -> bool:
    """Whether the processor multiplies in bf16 itself. Emulating that is slower than float32."""
    return _has_onednn() and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def serves(tokens: Tensor) -> bool:
    """A compiler or an exporter must see the standard operations."""
    is_plain = tokens.is_cpu and tokens.dtype == torch.float32 and not torch.compiler.is_compiling()
    return is_plain and tokens.shape[-1] >= NARROWEST and _has_onednn() and not torch.jit.is_tracing()


def onednn_linears(tokens: Tensor) -> AbstractContextManager[object]:
    """Within the block, frozen linear layers run on oneDNN. On AMD's processors, MKL's float32 is half as fast."""
    return _OneDNNLinears() if serves(tokens) else nullcontext()


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16:  # the fused kernel takes twice as long, and more backwards
        # The softmax ignores the keys' mean, and smaller logits lose less to rounding.
        centred = (key - key.detach().mean(-2, keepdim=True)).contiguous()
        return (query * query.shape[-1] ** -0.5 @ centred.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


@cache
def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and a step then spends a third of its time on page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**28)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


@cache
def _has_onednn() -> bool:
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class _OneDNNLinears(TorchFunctionMode):
    """Packs each weight once. It lives for one block's pass, so no weight can change behind its back."""

    def __init__(self) -> None:
        super().__init__()
        self._packed: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._linear(*args) if func is F.linear and not kwargs else func(*args, **(kwargs or {}))

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else inputs.dtype
        trains = torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in (weight, bias))
        is_quick = dtype == torch.float32 or (dtype == torch.bfloat16 and has_bf16())
        is_wide = weight.ndim == 2 and max(weight.shape) >= NARROWEST and weight.numel() and inputs.numel()
        if trains or not (is_quick and is_wide):
            return F.linear(inputs, weight, bias)
        if (key := (weight.data_ptr(), weight.shape, weight.stride(), dtype)) not in self._packed:
            packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(dtype), None)
            self._packed[key] = packed, weight  # held, so that no other tensor gets its address
        inputs, bias = inputs.to(dtype), None if bias is None else bias.to(dtype)
        if torch.is_grad_enabled() and inputs.requires_grad:
            return _FrozenLinear.apply(inputs, weight, bias, self._packed[key][0])
        return _product(inputs, self._packed[key][0], bias)


class _FrozenLinear(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(inputs: Tensor, _: Tensor, bias: Tensor | None, packed: Tensor) -> Tensor:
        return _product(inputs, packed, bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (weight,) = gradients, ctx.saved_tensors
        weight = weight.to(gradient.dtype)
        is_differentiated_again = torch.is_grad_enabled()
        return gradient @ weight if is_differentiated_again else _product(gradient, weight.T, None), None, None, None


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if inputs.numel() == inputs.shape[-1]:  # a single row has a kernel of its own, which would round it differently
        return _product(torch.stack([inputs, inputs]), weight, bias)[0].clone()
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
