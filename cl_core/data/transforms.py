"""Turns an image into the backbone's input, for training or for evaluation."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cl_core.data.batch_transforms import draw_view, jittered, resample
from cl_core.data.settings import ImageSettings
from cl_core.seeding import seeded


class Transform:
    """Gives uint8 pixels (3, size, size). They are normalised on the device, which moves a quarter of the bytes."""

    def __init__(self, settings: ImageSettings, size: int) -> None:
        from torchvision import transforms as T

        side = round(size / settings.centre_share)
        shape = (side, side) if settings.resize == "stretch" else side
        resize = [T.Resize(shape, T.InterpolationMode(settings.interpolation)), T.CenterCrop(size)]
        in_policies, in_crop = map(
            T.InterpolationMode, (settings.autoaugment_interpolation, settings.crop_interpolation)
        )
        augmentations = {
            "autoaugment-cifar10": T.AutoAugment(T.AutoAugmentPolicy.CIFAR10, in_policies),
            "autoaugment-imagenet": T.AutoAugment(T.AutoAugmentPolicy.IMAGENET, in_policies),
            "resize": resize[0],
            "crop": T.RandomResizedCrop(size, (settings.crop_area, 1.0), interpolation=in_crop),
            "flip": T.RandomHorizontalFlip(),
            "brightness": T.ColorJitter(brightness=63 / 255),
            "jitter": T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.5),
            "greyscale": T.RandomGrayscale(p=0.2),
        }
        self.size, self._settings = size, settings
        self._affine, by_loaders = "affine" in settings.augment, [name for name in settings.augment if name != "affine"]
        self._batch_side = settings.batch_crop_from if "crop" in settings.augment else None
        if self._batch_side:
            steps = [T.Resize((self._batch_side, self._batch_side))]
            steps += [augmentations[name] for name in by_loaders if name not in ("resize", "crop", "flip")]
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
            views = [draw_view(seed, "flip" in self._settings.augment, self._settings.crop_area) for seed in seeds]
            images = resample(images, views, self.size, self._settings.crop_interpolation)
        return jittered(images, seeds) if seeds and self._affine else images
