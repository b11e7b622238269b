"""The settings of the prompt methods."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cl_core.methods.settings import MethodSettings
from cl_core.methods.shared.settings import KeyMatchingSettings
from cl_core.settings import (
    FROM_SECOND_TASK,
    LOCAL_PATH,
    Blocks,
    Temperature,
    Tokens,
    Units,
    Weight,
)

Energy = Annotated[float, Field(ge=-1e6, le=1e6)]


class L2PSettings(KeyMatchingSettings):
    pool: Units = 10
    """The prompts in the pool."""
    length: Tokens = 10
    """The tokens in a prompt."""
    top_k: Units = 4
    """The prompts that an image takes."""
    batch_vote: bool = False
    """In training, all images take the prompts that most of their batch picks, as in the official code. In prediction
    each image still picks its own."""

    @model_validator(mode="after")
    def _enough_prompts(self) -> Self:
        if self.top_k > self.pool:
            raise ValueError(f"method.top_k is {self.top_k}, but method.pool is only {self.pool}")
        return self


class DualPromptSettings(KeyMatchingSettings):
    general_blocks: Blocks = 2
    """The general prompt serves the first so many blocks."""
    general_length: Tokens = 5
    """The rows that it adds to a block's keys, and to its values."""
    expert_blocks: Blocks = 3
    """An expert prompt serves so many blocks after those."""
    expert_length: Tokens = 5
    """The rows that it adds to a block's keys, and to its values."""


class CodaPromptSettings(MethodSettings):
    blocks: Blocks = 5
    """Prompt the first so many blocks."""
    components: Units = 100
    """The components of each block, shared evenly among the tasks."""
    planned_tasks: Units | None = None
    """Share them among so many tasks, to leave room for later ones. By default, among the run's own."""
    length: Annotated[Tokens, Field(multiple_of=2)] = 8
    """The rows of a prompt: half join the block's keys, and half its values."""
    orthogonality: Weight = 0.0
    """μ, the weight of the paper's penalty on components that are not orthonormal. The authors' release has none."""


class CodaPromptSSettings(CodaPromptSettings):
    components: Units = 20
    """The components of each block, shared evenly among the tasks."""
    length: Annotated[Tokens, Field(multiple_of=2)] = 4
    """The rows of a prompt: half join the block's keys, and half its values."""


class ConvPromptSettings(MethodSettings):
    blocks: Blocks = 7
    """Prompt the first so many blocks."""
    length: Tokens = 20
    """The rows that a prefix adds to a block's keys, and to its values."""
    kernel: Annotated[int, Field(gt=0, le=255)] = 17
    """The side of a kernel."""
    generators: Units = 5
    """The generators that each task adds. The paper adds fewer where a language model finds the classes familiar."""
    train_keys: bool = False
    """Whether a task's keys learn, as in the paper. In the official code they stay as drawn."""
    stability: Annotated[Weight, FROM_SECOND_TASK] = 0.01
    """The weight of the summed absolute change, within a task, of the shared matrices and the query network."""
    norm_lr_scale: Annotated[float, Field(ge=0, le=1e6), FROM_SECOND_TASK] = 0.005
    """The learning rate of the backbone's LayerNorms after the first task, as a multiple of `train.lr`."""


class CPromptSettings(MethodSettings):
    length: Tokens = 50
    """The tokens in each of a task's two prompts."""
    second_block: Blocks = 5
    """The second prompt joins the sequence after so many blocks."""
    smoothing: Annotated[Temperature, FROM_SECOND_TASK] = 1.2
    """τ: an old head that is too confident of a new image is drawn towards its own softmax at this temperature."""
    margin: Annotated[float, Field(ge=0, le=1e6), FROM_SECOND_TASK] = 0.0
    """It is too confident unless the newest head's top logit exceeds its own by more than this."""


class OVORSettings(MethodSettings):
    blocks: Blocks = 5
    """Prompt the first so many blocks. OVOR-Deep is taken to have all 12."""
    short_length: Tokens = 5
    """The rows that the prefix adds to the keys, and to the values, of the first two blocks."""
    length: Tokens = 20
    """The same for the later blocks."""
    prefix_share: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The share of a task's epochs, rounded down, that train the prefix. The rest train the head against outliers."""
    regularization: Weight = 0.1
    """The weight of the loss on energies."""
    real_energy: Energy = -15.0
    """τ_in: a real image's energy should be below this."""
    outlier_energy: Energy = -3.0
    """τ_out: an outlier's energy should be above this."""
    outliers_per_class: Units = 40
    """The candidates that are kept, for each of the task's classes."""
    neighbour: Units = 50
    """A point is as remote as its so-manieth nearest neighbour among the task's unit features is far."""
    boundary_points: Units = 50
    """The most remote features, each of which gives a candidate for every noise vector."""
    draws: Units = 600
    """The noise vectors."""
    noise: Annotated[float, Field(gt=0, le=1e6)] = 0.1
    """σ, their deviation."""
    around_boundary: bool = False
    """Whether a candidate is its boundary point plus the noise, as in the paper. The official code has the noise."""


class ESNSettings(MethodSettings):
    length: Tokens = 100
    """The tokens in the shared prompt. The paper has 10."""
    anchor: Energy = -10.0
    """The free energy at which every head is held."""
    anchoring: Weight = 0.1
    """The weight of the squared distance from it."""
    follow: Literal["program", "paper"] = "program"
    """Whose free energy, candidate temperatures and voting: the authors' `program`'s or their `paper`'s."""


class PGPSettings(DualPromptSettings):
    energy: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """ε: the share of a task's query energy that is closed to later tasks. 0 gives DualPrompt."""
    directions: Literal["official", "queries"] = "queries"
    """What V is built from: each image's PCA scores, as in the `official` implementation, or all `queries`."""


class LGCLSettings(DualPromptSettings):
    expert_length: Tokens = 20
    """The rows that an expert prompt adds to a block's keys, and to its values."""
    task_guidance: Weight = 0.323
    """w₁, the weight of the loss that turns a task's key towards its sentence, and from an earlier task's."""
    class_guidance: Annotated[Weight, FROM_SECOND_TASK] = 0.137
    """w₂, the weight of the loss that turns a feature towards its class's sentence, and from an earlier class's."""
    text_model: Annotated[str, LOCAL_PATH] = "open_clip:ViT-L-14-quickgelu.openai"
    """The CLIP model that encodes the sentences, named as in `backbone.name`. Prediction does not load it."""
    text_weights: Annotated[str, LOCAL_PATH] = "pretrained"
    """Its weights, as in `backbone.weights`."""


class SIPromptsSettings(MethodSettings):
    length: Tokens = 10
    """The tokens in a task's image prompt."""
    centres: Annotated[int, Field(gt=0, le=1000)] = 5
    """The k-means centres that stand for a task."""


class SLIPromptsSettings(SIPromptsSettings):
    text_length: Tokens = 16
    """The tokens in a task's text prompt, which stands before each class name."""
