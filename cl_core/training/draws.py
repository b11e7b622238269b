"""Makes PyTorch's dropout and noise follow each image, so that they do not depend on how a batch is divided."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cl_core.data.batches import Batch
from cl_core.seeding import seeded_hook


def next_seed() -> int:
    """A draw from the seeded generator, which is therefore the same on every worker."""
    return int(torch.randint(2**62, ()))


@contextmanager
def draws_for(batch: Batch, seed: int) -> Iterator[None]:
    """Within the block, dropout and noise with a row per image follow the image. Other draws follow `seed`."""
    with seeded_hook(batch.images.device, seed), _PerImage(batch, seed):
        yield


class _PerImage(TorchFunctionMode):
    def __init__(self, batch: Batch, seed: int) -> None:
        super().__init__()
        self.batch, self.seed, self.calls = batch, seed, 0

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        draws = func is F.dropout or func is torch.randn_like or func is torch.rand_like
        self.calls += draws
        if draws and args and args[0].shape[:1] == (len(self.batch),):
            if func is not F.dropout:
                return self._like(args[0], normal=func is torch.randn_like).to(kwargs.get("dtype", args[0].dtype))
            if kwargs["training"] and kwargs["p"]:
                dropped = self.batch.dropout(args[0], kwargs["p"], self._key())
                return args[0].copy_(dropped) if kwargs["inplace"] else dropped
        return func(*args, **kwargs)

    def _like(self, like: Tensor, normal: bool) -> Tensor:
        return (self.batch.noise if normal else self.batch.uniform)(*like.shape[1:], key=self._key()).to(like.device)

    def _key(self) -> str:
        return f"{self.seed}.{self.calls}"
