"""CLIP-CPG's settings."""

from typing import Annotated

from pydantic import Field, field_validator

from cl_core.methods.cpg.settings import CPGSettings
from cl_core.settings import (
    Epochs,
    Temperature,
)


class ClipCPGSettings(CPGSettings):
    temperature: Temperature = 1.0
    """Logits are divided by this. CLIP's own scale applies as well, and trains."""
    templates: list[str] = Field(default=[])
    """Sentences with `{}` for the class name, whose features are averaged. By default, open_clip's 80 for ImageNet."""
    projection_bias: bool = False
    """Give the projection a bias, which starts at zero and trains with it, as in the official code."""
    refine: bool = True
    """After each task, tune the projection on features drawn from a Gaussian per class. The official code does
    this, though the paper does not say so. It keeps a D × D matrix for every class."""
    refine_samples: Annotated[int, Field(gt=0, le=10**6)] = 256
    """The features drawn for each class."""
    refine_epochs: Epochs = 50
    """The epochs on them."""
    refine_redraw: bool = False
    """Draw new features for each of those epochs, as in the official code."""
    refine_nesterov: bool = False
    """Use Nesterov's momentum in them, as in the official code."""

    @field_validator("templates")
    @classmethod
    def _each_has_a_place_for_the_name(cls, templates: list[str]) -> list[str]:
        if any((text.count("{}"), text.count("{"), text.count("}")) != (1, 1, 1) for text in templates):
            raise ValueError("sentences that each have one {} for the class name")
        return templates

    def ignored(self) -> dict[str, str]:
        unused = [] if self.refine else ["refine_samples", "refine_epochs", "refine_redraw", "refine_nesterov"]
        return super().ignored() | dict.fromkeys(unused, "method.refine is off")


class ClipVPTSettings(ClipCPGSettings):
    mixture: bool = False
    """Off is the paper's baseline: one prompt per block, with no router and no null-space projection."""
