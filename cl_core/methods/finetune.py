"""Sequential fine-tuning: the whole backbone trains, and nothing guards old tasks."""

from cl_core.methods.contract import Method, MethodSettings
from cl_core.models.backbone import Backbone


class Finetune(Method):
    def __init__(self, settings: MethodSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        backbone.requires_grad_(True)
