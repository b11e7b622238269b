import numpy as np
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from cl_core.data.batch_transforms import draw_view, resample
from cl_core.seeding import seeded


def test_a_view_is_what_pillow_cuts_out():
    pixels = np.random.default_rng(0).uniform(0, 255, (32, 32)).astype(np.float32)
    views = [draw_view(seed, flip=True) for seed in range(12)]
    assert {mirrored for *_, mirrored in views} == {False, True}

    found = resample(torch.from_numpy(pixels).expand(len(views), 3, 32, 32), views, 56)

    for image, (left, top, width, height, mirrored) in zip(found, views, strict=True):
        box = [32 * side for side in (left, top, left + width, top + height)]
        expected = np.array(Image.fromarray(pixels).resize((56, 56), Image.Resampling.BILINEAR, box))
        np.testing.assert_allclose(image[0], expected[:, ::-1] if mirrored else expected, atol=0.01)


def test_crops_are_distributed_as_torchvisions():
    ours = np.array([draw_view(seed, flip=False) for seed in range(1500)])
    with seeded(0):
        image = torch.empty(1, 1000, 1000)
        theirs = np.array([RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)])

    for our_column, their_column in enumerate([1, 0, 3, 2]):
        assert ks_2samp(ours[:, our_column], theirs[:, their_column] / 1000).pvalue > 0.001
    assert not ours[:, 4].any()
