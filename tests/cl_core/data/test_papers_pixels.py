"""The recipes' pixels against the torchvision pipelines that the official implementations describe."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from cl_core.data.settings import ImageSettings
from cl_core.data.transforms import Transform
from cl_core.seeding import seeded
from orchestration.config.resolve import load_config

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8))
CUBIC, LINEAR = T.InterpolationMode.BICUBIC, T.InterpolationMode.BILINEAR
FLIP, CENTRE, BRIGHTNESS = T.RandomHorizontalFlip(), T.CenterCrop(224), T.ColorJitter(brightness=63 / 255)
CROP, SMALLER_CROP = T.RandomResizedCrop(224), T.RandomResizedCrop(224, (0.05, 1))
CUBIC_CROP = T.RandomResizedCrop(224, interpolation=CUBIC)
PIPELINES = {
    "cpg/cifar100-10": ([T.AutoAugment(T.AutoAugmentPolicy.CIFAR10, LINEAR), CUBIC_CROP], T.Resize((224, 224), CUBIC)),
    "clip-cpg/imagenet-r-10": ([T.AutoAugment(interpolation=LINEAR), CROP], T.Resize(224, CUBIC)),
    "dualprompt/imagenet-r-10": ([T.Resize((256, 256)), SMALLER_CROP, FLIP], T.Resize((256, 256))),
    "coda-prompt/imagenet-r-10": ([CROP, FLIP], T.Resize(256)),
    "slca/cifar100-10": ([CUBIC_CROP, FLIP, BRIGHTNESS], T.Resize(256, CUBIC)),
    "esn/cifar100-10": ([T.Resize(256), BRIGHTNESS, CROP, FLIP], T.Resize(256)),
    "cpg/cifar100-10 footing=pilot": ([SMALLER_CROP, FLIP], T.Resize(256, CUBIC)),
}


@pytest.mark.parametrize("case", PIPELINES)
def test_a_recipe_gives_its_official_implementations_pixels(case):
    recipe, *overrides = case.split()
    transform, (training, resize) = Transform(load_config(recipe, overrides).images, 224), PIPELINES[case]
    assert torch.equal(transform(IMAGE), T.PILToTensor()(CENTRE(resize(IMAGE))))
    for seed in range(20):
        with seeded(seed):
            expected = T.Compose([*training, T.PILToTensor()])(IMAGE)
        assert torch.equal(transform(IMAGE, seed), expected)


def test_a_crop_on_the_device_follows_the_area_and_the_interpolation():
    def cropped(**settings):
        transform = Transform(ImageSettings(augment=["resize", "crop"], batch_crop_from=8, **settings), 16)
        assert transform(IMAGE, 0).shape == (3, 8, 8)
        return transform.finish(edge, (0, 1))

    edge = torch.tensor([0.0] * 4 + [255.0] * 4).expand(2, 3, 8, 8)
    whole, cubic = cropped(crop_area=1), cropped(crop_area=1, crop_interpolation="bicubic")
    torch.testing.assert_close(whole, T.Resize(16)(edge))
    torch.testing.assert_close(cubic, T.Resize(16, CUBIC, antialias=False)(edge).clamp(0, 255), rtol=0, atol=1e-3)
    assert not torch.allclose(cropped(), whole)
