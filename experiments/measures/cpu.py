"""What the default settings get out of one core, beside timm's own model in float32. Weights and pixels are random."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from unittest import mock

import torch
import torch.nn.functional as F

from cl_core.data.batches import Batch
from cl_core.data.scenario import load_scenario
from cl_core.models.backbone import Backbone
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import ALONE, CPU, Learner
from cl_core.training.sharding import Shard, ShardedImages
from cl_core.training.step import TaskOptimizer, TrainingStep
from cl_core.training.work import Work
from measures.later_task import cpg_and_batch
from measures.step import time_in_turns
from orchestration.config.resolve import load_config
from orchestration.config.schema import Config

BACKBONES = ("facebook/dinov2-small", "vit_base_patch16_224.augreg_in21k")
_ROUNDS, _IMAGES, _IMAGES_IN_A_STEP = 3, 20, 8
Steps = dict[str, Callable[[], object]]


def measure(overrides: list[str]) -> None:
    torch.set_num_threads(1)
    for name in BACKBONES:
        backbone = [f"backbone.name={name}", "backbone.weights=random", "backbone.image_size=224"]
        settings = [*backbone, "train.precision=auto", *overrides]
        frozen = load_config("nearest-mean/digits", ["data.train_per_class=20", "data.test_per_class=4", *settings])
        print(f"{frozen.backbone.name} at {frozen.backbone.image_size} pixels", flush=True)
        precision = _frozen_pass(frozen)
        if name == BACKBONES[0]:
            settings += [
                f"train.precision={precision}",
                "train.drop_patches=0",
                f"train.batch_size={_IMAGES_IN_A_STEP}",
            ]
            _training_steps(load_config("cpg/digits", settings), load_config("graft/digits", settings))
        _second_run(frozen)


@torch.no_grad()
def _frozen_pass(config: Config) -> str:
    """Returns the precision that it ran in."""
    model = ContinualModel(config, 1, CPU)
    backbone, dtype = model.backbone, torch.bfloat16 if model.backbone.bf16 else torch.float32
    images = torch.randn(_IMAGES, 3, backbone.image_size, backbone.image_size)
    rows = torch.randn(8 * backbone.own_tokens, backbone.width, dtype=dtype)
    weight, products = torch.randn(4 * backbone.width, backbone.width, dtype=dtype), 20
    steps: Steps = {
        "timm": lambda: backbone.vit(images),
        "ours": lambda: backbone(images),
        "product": lambda: [F.linear(rows, weight).shape for _ in range(products)],
    }
    seconds = _medians(steps)
    own_rate = _IMAGES * _operations(backbone) / seconds["ours"]
    product_rate = products * 2 * len(rows) * weight.numel() / seconds["product"]
    print(
        f"  frozen pass in {model.precision}: {1000 * seconds['ours'] / _IMAGES:.0f} ms an image, "
        f"{seconds['timm'] / seconds['ours']:.1f}× as fast as timm, and {own_rate / product_rate:.0%} of the "
        f"{product_rate / 1e9:.0f} GFLOP/s of PyTorch's matrix product"
    )
    return model.precision


def _operations(backbone: Backbone) -> int:
    """In an image's matrix products. Of the last block, only the keys and values are computed for all tokens."""
    tokens, width = backbone.own_tokens, backbone.width
    weights = sum(weight.numel() for weight in backbone.vit.blocks[0].parameters() if weight.ndim == 2)
    block = 2 * tokens * weights + 4 * tokens**2 * width
    embedding = 2 * backbone.patches * backbone.vit.patch_embed.proj.weight.numel()
    return embedding + (backbone.depth - 1) * block + 4 * tokens * width**2


def _training_steps(cpg_config: Config, graft_config: Config) -> None:
    cpg, batch = cpg_and_batch(cpg_config, CPU, _IMAGES_IN_A_STEP)
    graft, graft_batch = _graft_in_its_first_task(graft_config)

    def timm() -> None:
        cpg.backbone.vit(batch.images.detach().requires_grad_()).square().sum().backward()

    steps: Steps = {"timm": timm}
    for name, method, own, config in (
        ("cpg", cpg, batch, cpg_config),
        ("graft", graft.method, graft_batch, graft_config),
    ):
        step, optimizer = TrainingStep(method.train(), ALONE, len(own)), TaskOptimizer(method, config.train)
        steps[name] = partial(step, Shard(own, len(own)), optimizer, config.train.lr)
    seconds = _medians(steps)
    for name in ("cpg", "graft"):
        print(f"  a step of {name}: {seconds['timm'] / seconds[name]:.1f}× as fast as timm's two passes")


def _graft_in_its_first_task(config: Config) -> tuple[ContinualModel, Batch]:
    scenario = load_scenario(config.data, config.seed)
    model, task = ContinualModel(config, 1, CPU), scenario.tasks[0]
    images = ShardedImages(model.reader(scenario), ALONE)
    model.add_task(task)
    with model.between_steps("begin") as method:
        method.begin_task(task, Work(model, scenario, task, task.rows["train"][:0], images, _IMAGES))
    return model, next(images.steps(task, config.seed, config.train, range(1))).batch


def _second_run(config: Config) -> None:
    scenario, seconds = load_scenario(config.data, config.seed), []
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PERENNIAL_CACHE=folder):
        for _ in range(2):
            learner, start = Learner(config, scenario), time.process_time()
            learner.run()
            seconds.append(time.process_time() - start)
    print(f"  nearest-mean again, from the feature cache: {seconds[1] / seconds[0]:.2f}× its first {seconds[0]:.0f} s")


def _medians(steps: Steps) -> dict[str, float]:
    return {name: median(times) for name, times in time_in_turns(steps, _ROUNDS, CPU).items()}
