"""Turns an image into the backbone's input, for training or for evaluation."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from cl_core.data.batch_transforms import draw_view, jittered, resample
from cl_core.seeding import seeded
from cl_core.settings import Settings, at_most

Augmentation = Literal["autoaugment-cifar10", "autoaugment-imagenet", "crop", "flip", "jitter", "greyscale", "affine"]
Channels = tuple[float, ...]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ImageSettings(Settings):
    augment: Annotated[list[Augmentation], at_most(32)] = Field(default=[])
    """Training augmentations, applied in this order. `crop` is a random resized crop; without it, training
    images are resized as test images are. `affine` comes last: a slight zoom, turn, shift and change of brightness."""
    batch_crop_from: Annotated[int, Field(gt=0, le=1024)] | None = None
    """Loaders stretch training images to this side and apply the other augmentations, and `crop` and `flip` are then
    done in batches on the device. For CIFAR-100, 32 spares the loaders all resizing."""
    resize: Literal["stretch", "short-side"] = "stretch"
    """For evaluation: `stretch` the image to a square, or scale its `short-side`. The centre is then cut out."""
    centre_share: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    """How much of the resized side that centre covers: 0.875 is 224 of 256."""
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    """For that resizing. The random crop is always bilinear."""
    normalize: Literal["backbone", "imagenet", "none"] = "backbone"
    """Whose mean and deviation are applied to pixels in [0, 1]."""

    def ignored(self) -> dict[str, str]:
        return {} if "crop" in self.augment else {"batch_crop_from": "images.augment has no crop"}

    def mean_and_std(self, backbone_mean: Channels, backbone_std: Channels) -> tuple[Channels, Channels]:
        return {
            "backbone": (backbone_mean, backbone_std),
            "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
            "none": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
        }[self.normalize]


class Transform:
    """Gives uint8 pixels (3, size, size). They are normalised on the device, which moves a quarter of the bytes."""

    def __init__(self, settings: ImageSettings, size: int) -> None:
        from torchvision import transforms as T

        side = round(size / settings.centre_share)
        shape = (side, side) if settings.resize == "stretch" else side
        resize = [T.Resize(shape, T.InterpolationMode(settings.interpolation)), T.CenterCrop(size)]
        augmentations = {
            "autoaugment-cifar10": T.AutoAugment(T.AutoAugmentPolicy.CIFAR10),
            "autoaugment-imagenet": T.AutoAugment(T.AutoAugmentPolicy.IMAGENET),
            "crop": T.RandomResizedCrop(size),
            "flip": T.RandomHorizontalFlip(),
            "jitter": T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.5),
            "greyscale": T.RandomGrayscale(p=0.2),
        }
        self.size, self._flip = size, "flip" in settings.augment
        self._affine, by_loaders = "affine" in settings.augment, [name for name in settings.augment if name != "affine"]
        self._batch_side = settings.batch_crop_from if "crop" in settings.augment else None
        if self._batch_side:
            steps = [T.Resize((self._batch_side, self._batch_side))]
            steps += [augmentations[name] for name in by_loaders if name not in ("crop", "flip")]
        else:
            steps = [augmentations[name] for name in by_loaders] + ([] if "crop" in settings.augment else resize)
        self._evaluation: Callable[[Image.Image], Image.Image] = T.Compose(resize)
        self._training: Callable[[Image.Image], Image.Image] = T.Compose(steps)

    def __call__(self, image: Image.Image, seed: int | None = None) -> Tensor:
        """With a seed, the augmented view that belongs to it; without one, the evaluation view."""
        if seed is None:
            view = self._evaluation(image)
        else:
            with seeded(seed):
                view = self._training(image)
        return torch.from_numpy(np.array(view)).permute(2, 0, 1)

    def finish(self, images: Tensor, seeds: tuple[int, ...]) -> Tensor:
        """The augmentations that are left for a batch of floats on its device."""
        if seeds and self._batch_side:
            images = resample(images, [draw_view(seed, self._flip) for seed in seeds], self.size)
        return jittered(images, seeds) if seeds and self._affine else images
