"""CODA-P-S: CODA-Prompt with about as many parameters as DualPrompt. Its sizes are inferred, as none were released."""

from typing import Annotated

from pydantic import Field

from cl_core.methods.coda_prompt import CodaPrompt, CodaPromptSettings
from cl_core.settings import Tokens, Units


class CodaPromptSSettings(CodaPromptSettings):
    components: Units = 20
    """The components of each block, shared evenly among the tasks."""
    length: Annotated[Tokens, Field(multiple_of=2)] = 4
    """The rows of a prompt: half join the block's keys, and half its values."""


class CodaPromptS(CodaPrompt):
    Settings = CodaPromptSSettings
