"""Tiny float64 runs of a method under its own classifier, and their images."""

import torch

from cl_core.data.batches import Batch, Request
from cl_core.training.sequence import Learner
from tests.cl_core.methods.cases import NEEDS, scenario_of
from tests.shallow import shallow
from tests.tiny import tiny_config

IMAGES = Batch(torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0)).double(), torch.arange(6) % 2)


def started(name, changes=None, domains=False):
    """A learner and its method. A task has 14 images, which are not augmented, and 2 steps an epoch."""
    small = {"train.precision": "float64", "train.epochs": 1, "train.batch_size": 7, "images.augment": []}
    config = tiny_config(
        shallow(name) | NEEDS.get(name, {}) | small | {"classifier": "own"} | (changes or {}), f"{name}/digits"
    )
    learner = Learner(config, scenario_of(config, domains))
    return learner, learner.model.method


def images_of(learner, task):
    (batch,) = learner.model.reader(learner.scenario).read(
        [Request(tuple(learner.scenario.tasks[task].rows["train"].tolist()))]
    )
    return batch


def features_of(method, batch=IMAGES):
    with torch.no_grad():
        return method.eval()(batch).features


def copied(module):
    return {name: value.detach().clone() for name, value in module.named_parameters()}


@torch.no_grad()
def scramble(*parameters):
    generator = torch.Generator().manual_seed(1)
    for parameter in parameters:
        parameter.add_(0.2 * torch.randn(parameter.shape, generator=generator))


def plain_features(vit, images):
    """By timm's own code."""
    return vit.forward_features(images)[:, 0]
