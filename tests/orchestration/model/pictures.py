"""Noisy colours as class folders, which even a small random ViT tells apart."""

from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import load_file

from cl_core.seeding import random_for
from tests.cl_core.methods.cases import NEEDS
from tests.shallow import shallow

COLOURS = {
    "blue": (40, 40, 200),
    "green": (40, 200, 40),
    "red": (200, 40, 40),
    "yellow": (200, 200, 40),
    "purple": (200, 40, 200),
    "teal": (40, 200, 200),
    "white": (215, 215, 215),
    "black": (40, 40, 40),
}
KNOWN = list(COLOURS)[:4]


def settings_for(method):
    tiny = {"backbone.weights": "random", "backbone.image_size": 32, "train.epochs": 1, "train.batch_size": 8}
    return tiny | shallow(method) | NEEDS.get(method, {}) | {"data.class_order": "sorted", "frozen_baseline": False}


def write_pictures(folder, names, count, tests=0):
    """`count` images a class. With `tests`, so many more go into a test split. Every folder gets other images."""
    for name in names:
        for number in range(count + tests):
            split = "" if not tests else "train" if number < count else "test"
            file, random = Path(folder, split, name, f"{number}.png"), random_for(folder, name, number)
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = COLOURS[name] + random.integers(-20, 20, 3) + random.integers(-20, 20, (32, 32, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(file)
    return folder


def state(model):
    """The tensors of both of a model's files."""
    return {name: value for file in Path(model).glob("*.safetensors") for name, value in load_file(file).items()}


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
