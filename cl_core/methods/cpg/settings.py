"""CPG's settings. The defaults follow the official code, which made the published figures."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cl_core.methods.settings import MethodSettings
from cl_core.settings import FROM_SECOND_TASK, Blocks, Temperature, Tokens, Units, Weight

Rule = Literal["knee", "alpha", "alpha-released", "energy"]


class CPGSettings(MethodSettings):
    temperature: Temperature = 28.0
    """Logits are divided by this."""
    blocks: Blocks | None = None
    """Prompt only the first so many blocks."""
    length: Tokens = 4
    """L, the tokens in a prompt."""
    mixture: bool = True
    """Off is the paper's baseline: one prompt per block, with no router and no projection."""
    experts: Annotated[int, Field(ge=2, le=4096)] = 36
    """M, the experts per block."""
    top_k: Units = 4
    """K, the experts mixed for an image."""
    noise: bool = False
    """Add learned Gaussian noise to the router's logits in training."""
    balance: Weight = 0.05
    """The weight of the balancing loss."""
    project_routers: Annotated[bool, FROM_SECOND_TASK] = True
    """Apply H_w."""
    project_experts: Annotated[bool, FROM_SECOND_TASK] = True
    """Apply H_p."""
    eta: Annotated[float, Field(ge=0, le=1), FROM_SECOND_TASK] = 0.99
    """η: experts move by η·H_p + (1 − η)·I times their step. 1 is the most stable."""
    project: Annotated[Literal["step", "gradient"], FROM_SECOND_TASK] = "step"
    """Project Adam's whole `step`, or the `gradient` as the paper writes, which Adam then turns out of the
    null space."""
    scaling: Annotated[Literal["frobenius", "projector"], FROM_SECOND_TASK] = "frobenius"
    """Divide H by its `frobenius` norm, which also shortens steps, or keep the paper's true `projector`."""
    threshold: Annotated[Rule, FROM_SECOND_TASK] = "knee"
    """Which singular values count as zero: those from the `knee` on, those below `alpha` × the smallest non-zero
    one (the paper), those up to ⌊α⌋ × the smallest (`alpha-released`), or those beyond an `energy` share."""
    alpha_x: Annotated[float, Field(ge=1, le=1e18), FROM_SECOND_TASK] = 10.0
    """α for the routers."""
    alpha_a: Annotated[float, Field(ge=1, le=1e18), FROM_SECOND_TASK] = 10.0
    """α for the experts."""
    energy: Annotated[float, Field(gt=0, le=1), FROM_SECOND_TASK] = 0.99
    """The share of each spectrum's sum that is protected. 1 gives the exact null space."""

    @model_validator(mode="after")
    def _enough_experts(self) -> Self:
        if self.mixture and self.top_k > self.experts:
            raise ValueError(f"method.top_k is {self.top_k}, but method.experts is only {self.experts}")
        return self

    def ignored(self) -> dict[str, str]:
        projection = ["eta", "project", "scaling", "threshold", "alpha_x", "alpha_a", "energy"]
        routing = ["experts", "top_k", "noise", "balance", "project_routers", "project_experts"]
        rule = f"method.threshold is {self.threshold}"
        cases = [
            (not self.threshold.startswith("alpha"), ["alpha_x", "alpha_a"], f"{rule}, not alpha"),
            (self.threshold != "energy", ["energy"], f"{rule}, not energy"),
            (not self.project_routers, ["alpha_x"], "method.project_routers is off"),
            (not self.project_experts, ["eta", "alpha_a"], "method.project_experts is off"),
            (not (self.project_routers or self.project_experts), projection, "both projections are off"),
            (not self.mixture, routing + projection, "the method has no mixture of experts"),
        ]
        return {key: reason for applies, keys, reason in cases if applies for key in keys}


class VPTSettings(CPGSettings):
    mixture: bool = False
    """Off is the paper's baseline: one prompt per block, with no router and no projection."""
