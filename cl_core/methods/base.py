"""What every method inherits and none overrides: its saved state, and the prompt-free features."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.models.backbone import Backbone

_KEPT = "kept."


class MethodBase(nn.Module):
    backbone: Backbone
    kept: dict[str, Tensor]

    def query_features(self, batch: Batch, tokens: Tensor) -> Tensor:
        """The features of a pass without prompts, from the embedded images. The backbone must be frozen."""
        query = self.backbone.query(batch, tokens)
        return query if self.backbone.pooling else self.backbone.final_norm(query)

    def weights(self) -> dict[str, Tensor]:
        """All parameters and buffers but those of the backbone that are frozen and still pretrained."""
        pretrained = {f"backbone.{name}" for name in self.backbone.pretrained_names()}
        return {name: value for name, value in super().state_dict().items() if name not in pretrained}

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """`weights` and `kept`. Within another module's state, it is a plain module's."""
        if destination is not None:
            return super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        live = super().state_dict(keep_vars=True) if keep_vars else {}
        state = {name: live.get(name, value) for name, value in self.weights().items()}
        state |= {_KEPT + name: value for name, value in self.kept.items()}
        return {prefix + name: value for name, value in state.items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """The backbone's frozen tensors may be absent, and then stay as they are."""
        weights = {name: value for name, value in state.items() if not name.startswith(_KEPT)}
        own = super().state_dict(keep_vars=True)
        required = {name for name, value in own.items() if value.requires_grad or not name.startswith("backbone.")}
        if strict and (differing := (required - weights.keys()) | (weights.keys() - own.keys())):
            raise ValueError(f"The saved weights and the method differ in {', '.join(sorted(differing))}.")
        result = super().load_state_dict(weights, strict=False, assign=assign)
        self.kept = {name.removeprefix(_KEPT): value for name, value in state.items() if name.startswith(_KEPT)}
        return result._replace(missing_keys=sorted(required - weights.keys()))
