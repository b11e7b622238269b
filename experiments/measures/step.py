"""One training step in CPG's second task, where both projections apply. Weights and pixels are random."""

from collections.abc import Callable
from statistics import quantiles

import torch

from cl_core.errors import InputError
from cl_core.training.sequence import ALONE
from cl_core.training.sharding import Shard
from cl_core.training.step import TaskOptimizer, TrainingStep
from measures.clock import clock_for
from measures.later_task import cpg_and_batch
from measures.plain_cpg import plain_loss, plain_update
from orchestration.config.resolve import load_config
from orchestration.config.schema import Config
from orchestration.devices import device_here

ROUNDS = {"cpg/cifar100-laptop": 41, "cpg/cifar100-10": 11}


def measure(overrides: list[str]) -> None:
    for recipe, rounds in ROUNDS.items():
        config = load_config(recipe, ["backbone.weights=random", *overrides])
        device = device_here(config.device)
        # References have no micro-batches, so the batch must fit whole.
        most_pixels = (4 if device.type == "cpu" else 128) * 224**2
        count = min(config.train.batch_size, max(2, most_pixels // config.backbone.image_size**2))
        steps, difference = prepare(config, device, count)
        seconds = time_in_turns(steps, rounds, device)
        print(f"{recipe}: {count} images of {config.backbone.image_size} pixels on {device}, {rounds} rounds")
        print(f"  gradients differ from the plain implementation's by {difference:.1e} of their norm")
        for name, times in seconds.items():
            ratios = [own / frozen for own, frozen in zip(times, seconds["frozen pass"], strict=True)]
            low, median, high = quantiles(ratios)
            print(f"  {name:22}{1000 * quantiles(times)[1]:8.1f} ms  {median:.3f}× (quartiles {low:.3f}, {high:.3f})")


def prepare(config: Config, device: torch.device, count: int) -> tuple[dict[str, Callable[[], object]], float]:
    """The three steps, and how far our gradients are from the plain ones."""
    method, batch = cpg_and_batch(config, device, count)
    if method.settings.noise or method.settings.blocks:
        raise InputError("The plain implementation is CPG with a mixture in every block and no noise.")
    if config.train.drop_patches:
        raise InputError("train.drop_patches changes the step's values, so the references would do other work.")
    optimizer = TaskOptimizer(method, config.train)
    step = TrainingStep(method, ALONE, count)
    adam = torch.optim.Adam(optimizer.parameters, config.train.lr, weight_decay=config.train.weight_decay)

    def ours() -> None:
        losses = step(Shard(batch, count), optimizer, config.train.lr)
        torch.stack(list(losses.values())).tolist()

    def plain() -> None:
        adam.zero_grad()
        plain_loss(method, batch).backward()
        plain_update(method, adam)

    def frozen() -> None:
        pixels = batch.images.detach().requires_grad_()
        with torch.autocast(device.type, torch.bfloat16, enabled=method.backbone.bf16):
            features = method.backbone.vit.forward_features(pixels)[:, 0]
        features.square().sum().backward()

    expected = torch.cat(
        [part.flatten() for part in torch.autograd.grad(plain_loss(method, batch), optimizer.parameters)]
    )
    step.compute(Shard(batch, count), optimizer.parameters)
    found = torch.cat([parameter.grad.flatten() for parameter in optimizer.parameters if parameter.grad is not None])
    difference = float((found - expected).norm() / expected.norm())
    return {"frozen pass": frozen, "plain implementation": plain, "Perennial": ours}, difference


def time_in_turns(steps: dict[str, Callable[[], object]], rounds: int, device: torch.device) -> dict[str, list[float]]:
    """The first round only warms up."""
    now = clock_for(device)
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + rounds):
        for name, step in steps.items():
            start = now()
            step()
            seconds[name].append(now() - start)
    return {name: times[1:] for name, times in seconds.items()}
