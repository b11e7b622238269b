"""Two other looks at a training image: shifted for the update, and enlarged for its teacher."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.methods.contract import Measure
from cl_core.models.backbone import Backbone


def shifted(batch: Batch, share: float) -> Tensor:
    """Each image moved by whole pixels, with its borders mirrored."""
    side = batch.images.shape[-1]
    reach = int(share * side)
    padded = F.pad(batch.images, (reach,) * 4, mode="reflect")
    starts = (batch.uniform(2, key="shift") * (2 * reach + 1)).long().clamp(max=2 * reach)
    rows, columns = (starts[..., None] + torch.arange(side, device=starts.device)).unbind(1)
    return padded.take_along_dim(rows[:, None, :, None], dim=2).take_along_dim(columns[:, None, None], dim=3)


def teacher_of(student: Backbone, side: int) -> Measure:
    """Measures the `features` that the pretrained backbone gives images that are enlarged to this side."""
    teacher = student.pretrained_copy(side)

    def measure(batch: Batch) -> dict[str, Tensor]:
        enlarged = F.interpolate(batch.images, side, mode="bicubic")
        share = max(1, len(enlarged) * student.patches // teacher.patches)  # as many tokens as the batch has
        return {"features": torch.cat([teacher(images) for images in enlarged.split(share)])}

    return measure
