"""EvoPrompt's settings. The defaults follow the official code, which made the published figures."""

from typing import Annotated, Literal

from pydantic import Field

from cl_core.methods.settings import MethodSettings
from cl_core.settings import FROM_SECOND_TASK, RateScale, Temperature, Tokens, Units, Weight


class EvoPromptSettings(MethodSettings):
    length: Tokens = 5
    """L, the tokens that each block adds."""
    hidden: Units = 16
    """d, the hidden units of each block's memory."""
    memory_lr_scale: Annotated[RateScale, FROM_SECOND_TASK] = 1.0
    """The memory's learning rate after the first task, as a multiple of `train.lr`. The paper has 1. A head is trained
    on the working memory and tested on the fused one, so short tasks need the two to stay close."""
    fusion: Annotated[bool, FROM_SECOND_TASK] = True
    """After a task, blend the working memory with the reference memory. Off keeps the working memory."""
    lambda_base: Annotated[float, Field(ge=0, le=1), FROM_SECOND_TASK] = 0.5
    """The working memory's share in that blend, before attribution adjusts it. 0 is the most stable."""
    attribution_strength: Annotated[Weight, FROM_SECOND_TASK] = 1.0
    """How far attribution moves each unit's share from `lambda_base`: 0 not at all, 1 as in the paper."""
    correct_by: Annotated[Literal["prediction", "row"], FROM_SECOND_TASK] = "prediction"
    """Attribution uses the images whose `prediction` is correct. The official code compares the label with the
    best `row` of all heads, so that among domains only the first one's head can be correct."""
    alignment: Annotated[bool, FROM_SECOND_TASK] = True
    """Before the blend, match the working memory's units to the reference's by optimal transport."""
    align_outputs: Annotated[bool, FROM_SECOND_TASK] = True
    """Match the output units too, which mixes the prompt's coordinates. Off matches only the hidden units."""
    cci: Annotated[bool, FROM_SECOND_TASK] = True
    """Compositional classifier initialisation: a new head starts as a mixture of similar old classes' rows."""
    cci_slice: Annotated[Units, FROM_SECOND_TASK] = 4
    """The features in each slice, which gets a mixture of its own."""
    cci_temperature: Annotated[Temperature, FROM_SECOND_TASK] = 0.05
    """The prototypes' cosines are divided by this before their softmax."""

    def ignored(self) -> dict[str, str]:
        fusing = ["lambda_base", "attribution_strength", "correct_by", "alignment", "align_outputs"]
        cases = [
            (not self.attribution_strength, ["correct_by"], "method.attribution_strength is 0"),
            (not self.alignment, ["align_outputs"], "method.alignment is off"),
            (not self.fusion, fusing, "method.fusion is off"),
            (not self.cci, ["cci_slice", "cci_temperature"], "method.cci is off"),
        ]
        return {key: reason for applies, keys, reason in cases if applies for key in keys}


class EvoPromptSSettings(EvoPromptSettings):
    length: Tokens = 1
    """L, the tokens that each block adds. The paper gives none; 1 fits its parameter count."""
