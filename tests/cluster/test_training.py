"""`perennial train` from a third host, on two nodes with S3."""

from contextlib import chdir

import pytest
import torch

import perennial
from tests.orchestration.model.pictures import KNOWN, state, write_pictures

pytestmark = pytest.mark.soak
SETTINGS = {"backbone.name": "test_vit", "backbone.weights": "random", "backbone.image_size": 32}
SETTINGS |= {"train.precision": "float64", "train.epochs": 1, "method.first_steps": 0, "readout.blocks": 1}


def test_training_and_following_on_a_cluster_give_the_models_of_one_process(cluster):
    user, words = cluster.user, [f"{key}={value}" for key, value in SETTINGS.items()]

    def assert_like_here(name, **options):
        here = perennial.train(user.project / "photos", SETTINGS, out=name, **options)
        torch.testing.assert_close(*(state(model)["classifier.class_sums"] for model in (user.project / name, here)))

    with chdir(user.project):
        write_pictures("photos", KNOWN, 10)
    user.run("perennial", "upload", "photos")
    assert "2 workers" in user.run("perennial", "train", "photos", "--out", "first", *words)
    assert_like_here("first")

    with chdir(user.project):
        write_pictures("photos", ["teal"], 4)
    for folder in ("photos", "first"):
        user.run("perennial", "upload", folder)
    assert "Keeping the adapted" in user.run("perennial", "train", "photos", "--from", "first", "--out", "second")
    assert_like_here("second", from_model="first")
