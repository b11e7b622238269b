"""Top-K routing, and the loss that spreads images over the experts."""

import torch
from torch import Tensor


def route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """From logits (n, M): the mixture, and a mask of the chosen experts. The softmax of a softmax is the paper's."""
    gates = logits.softmax(-1)
    # Gates tie while the router is at zero. Rounding and a stable sort break ties alike on every device.
    ranking = gates.detach().float().sort(dim=-1, descending=True, stable=True).indices
    chosen = torch.zeros_like(gates, dtype=torch.bool).scatter(-1, ranking[..., :top_k], True)
    return gates.masked_fill(~chosen, -torch.inf).softmax(-1), chosen


def smooth_load(clean: Tensor, noisy: Tensor, deviation: Tensor, chosen: Tensor, top_k: int) -> Tensor:
    """The chance that each expert is chosen if only its own noise is drawn again (Shazeer et al., 2017)."""
    if top_k == clean.shape[-1]:
        return torch.ones_like(clean)
    best = noisy.topk(top_k + 1, dim=-1).values
    to_beat = torch.where(chosen, best[..., top_k:], best[..., top_k - 1 : top_k])
    return 0.5 * (1 + torch.erf((clean - to_beat) / (deviation * 2**0.5)))


def imbalance(importance: Tensor, load: Tensor) -> Tensor:
    """cv²(importance) + cv²(load) for each block, from batch sums (blocks, M)."""
    return _squared_variation(importance) + _squared_variation(load)


def _squared_variation(values: Tensor) -> Tensor:
    return values.var(-1) / (values.mean(-1) ** 2 + 1.2e-7)
