"""Prediction by a trained `graft` model against timm's own pass through the pretrained backbone, in turns."""

import statistics

import torch

from cl_core.data.batches import Request
from cl_core.data.scenario import load_scenario
from cl_core.models.loading import load_backbone
from cl_core.training.sequence import Learner
from measures.clock import clock_for
from orchestration.config.resolve import load_config
from orchestration.devices import device_here

ROUNDS = 15


def measure(overrides: list[str]) -> None:
    # Two images a class give a model of the full size.
    small = ["data.train_per_class=2", "data.test_per_class=7", "train.precision=float32"]
    config = load_config("graft/cifar100-laptop", [*small, *overrides])
    device, scenario = device_here(config.device), load_scenario(config.data, config.seed)
    learner = Learner(config, scenario, device)
    learner.run()
    (batch,) = learner.model.reader(scenario).read([Request(tuple(scenario.tasks[0].rows["test"][:64].tolist()))])
    plain, now, ratios = load_backbone(config.backbone).vit.to(device), clock_for(device), []
    with torch.no_grad():
        for _ in range(ROUNDS + 1):
            start = now()
            plain(batch.images)
            middle = now()
            learner.model.scores(batch)
            ratios.append((now() - middle) / (middle - start))
    low, median, high = statistics.quantiles(ratios[1:])
    print(f"graft with its classifier: {median:.2f}× the backbone (quartiles {low:.2f}, {high:.2f})")
