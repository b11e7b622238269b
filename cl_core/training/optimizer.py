"""One task's Adam, with its state as named tensors."""

import torch
from torch import Tensor

from cl_core.methods.contract import Method
from cl_core.training.settings import TrainSettings


class TaskOptimizer:
    def __init__(self, method: Method, settings: TrainSettings) -> None:
        trained = {name: parameter for name, parameter in method.named_parameters() if parameter.requires_grad}
        self.names, self.parameters = list(trained), list(trained.values())
        self.method, self.settings = method, settings
        fused = self.parameters[0].is_cuda
        self.adam = torch.optim.Adam(self.parameters, lr=settings.lr, weight_decay=settings.weight_decay, fused=fused)

    @torch.no_grad()
    def step(self, epoch: int) -> None:
        self.adam.param_groups[0]["lr"] = self.settings.rate(epoch)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        with self.method.constrain_step():
            self.adam.step()

    def state_dict(self) -> dict[str, Tensor]:
        state = self.adam.state_dict()["state"]
        return {f"{self.names[index]}.{key}": value for index in state for key, value in state[index].items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            parameter, _, key = name.rpartition(".")
            state.setdefault(self.names.index(parameter), {})[key] = value.clone()
        self.adam.load_state_dict(self.adam.state_dict() | {"state": state})
