"""A small random ViT on a few digits: an experiment that takes a second."""

import torch

from cl_core.data.scenario import load_scenario
from cl_core.training.sequence import Learner, Listener, Next
from orchestration.config.resolve import load_config

TINY = {
    "backbone.name": "test_vit",
    "backbone.weights": "random",
    "backbone.image_size": 32,
    "data.classes": 6,
    "data.tasks": 3,
    "data.train_per_class": 7,
    "data.test_per_class": 5,
    "images.augment": "crop,flip",
    "train.epochs": 2,
    "train.batch_size": 6,
}
"""Overrides for a digits recipe. A task has 14 images, so 6 steps."""


def tiny_config(changes=None, recipe="cpg/digits"):
    return load_config(recipe, TINY | (changes or {}))


def learner_for(config, **arguments):
    return Learner(config, load_scenario(config.data, config.seed), **arguments)


def learned(config, **arguments):
    learner = learner_for(config, **arguments)
    learner.run()
    return learner


class KeepEverySnapshot(Listener):
    def __init__(self):
        self.snapshots = []

    def advanced(self, progress):
        return Next.CHECKPOINT

    def checkpoint(self, snapshot):
        self.snapshots.append(snapshot)


def assert_identical(tensors, expected):
    torch.testing.assert_close(tensors, expected, rtol=0, atol=0)
