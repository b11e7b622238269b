"""What the GPU tests run in their own processes. Each check compares with the CPU where it can."""

import json
import pickle
from collections import Counter
from contextlib import nullcontext, suppress
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from timm.models import register_model, vision_transformer

import orchestration
from cl_core.diagnosis import diagnose
from cl_core.methods import find_method
from cl_core.methods.contract import Replaying
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import ALONE, Learner
from cl_core.training.state import Snapshot
from orchestration.config.resolve import load_config
from orchestration.launch.recorder import Recorder
from tests.cl_core.methods.cases import NEEDS, scenario_of
from tests.gpu.machines import ROOT
from tests.shallow import shallow
from tests.tiny import TINY

SHORT = TINY | {
    "data.source": "digits",
    "data.class_order": "sorted",
    "data.classes": 4,
    "data.tasks": 2,
    "data.train_per_class": 3,
    "data.test_per_class": 1,
    "train.epochs": 2,
    "train.warmup_epochs": 0,
    "train.loader_processes": 0,
}
"""Two tasks, whose epochs are one step each."""
_ALSO_NEEDS = {
    "coda-prompt": {"method.planned_tasks": 3},
    "coda-prompt-s": {"method.planned_tasks": 3},
    "ovor": {"method.prefix_share": 0},
}
"""Room for a third task, and one stage that is long enough to have a step that does not log."""


@register_model
def two_block_test_vit(pretrained=False, **arguments):
    """The simulator's time goes by operators. The last block takes another path than the others, so two are left."""
    return vision_transformer.test_vit(pretrained, depth=2, **arguments)


def recipe_for(method, changes):
    """The paper's recipe, shrunk."""
    needs = (
        shallow(method) | {"backbone.name": "two_block_test_vit"} | NEEDS.get(method, {}) | _ALSO_NEEDS.get(method, {})
    )
    return f"{method}/cifar100-10", SHORT | needs | changes


def learner_for(method, changes, device, collectives=ALONE, kind=Learner):
    config = load_config(*recipe_for(method, changes))
    return kind(config, scenario_of(config), torch.device(device), collectives)


def assert_like_the_cpu(progress, precision, method, changes):
    plain = learner_for(method, changes, "cpu")
    plain.run()
    tolerance = {"bf16": 0.05, "tf32": 0.02, "float32": 2e-3, "float64": 1e-6}[precision]
    message = lambda text: f"The losses differ from the CPU's. {text}"  # noqa: E731
    torch.testing.assert_close(
        progress["losses"], plain.progress.losses, rtol=tolerance, atol=tolerance / 10, msg=message
    )
    if precision == "float64":
        assert progress["correct"] == plain.progress.correct, "The test results differ from the CPU's."


class _PowerCut(BaseException):
    pass


def journey(machine, method, changes, new_images):
    """What a user does: run, lose power in the second task, resume, replay, export, predict and learn."""
    device = {"device": machine.device}
    recipe, settings = recipe_for(method, changes | device | {"train.checkpoint_seconds": 0})
    checkpoint = Recorder.checkpoint

    def checkpoint_and_fail(recorder, snapshot):
        checkpoint(recorder, snapshot)
        if (snapshot.progress.task, snapshot.progress.step) >= (1, min(1, snapshot.progress.steps[-1])):
            raise _PowerCut

    with machine.running():
        with patch.object(Recorder, "checkpoint", checkpoint_and_fail), suppress(_PowerCut):
            orchestration.run(recipe, settings, name="run", no_ray=True)
            raise AssertionError("The run was not interrupted.")
        results = orchestration.resume("run")
        config = load_config(recipe, settings)
        weights = map(load_file, sorted(Path("runs/run/tasks").glob("*/weights.safetensors")))
        assert diagnose(ContinualModel(config, 2, torch.device(machine.device)), scenario_of(config), weights).drift
        orchestration.export("run", "model")
        if issubclass(find_method(method), Replaying):  # its model holds no image to learn with
            Path("model").rename("grown")
        else:
            assert len(orchestration.learn("model", new_images, device, out="grown")["tasks"]) == 3
        labelled = orchestration.predict("grown", Path(new_images, "test"), device)
    assert results["device"] == machine.device
    assert len(labelled) == 6
    if results["precision"] != "bf16":
        on_cpu = orchestration.predict("grown", Path(new_images, "test"), {"device": "cpu"})
        chances = [[row["probability"] for row in rows] for rows in (labelled, on_cpu)]
        torch.testing.assert_close(*chances, rtol=0, atol=0.02)
    assert_like_the_cpu(json.loads(Path("runs/run/progress.json").read_text()), results["precision"], method, changes)


def train(machine, method, changes, rank=None):
    """Learn a task, and resume for the second. Returns all events, and those of each step that does not log."""
    seen = []

    class Metered(Learner):
        def _ask(self, listener, may_wait=True):
            verdict = super()._ask(listener, may_wait)
            seen.append((may_wait, Counter(events)))
            return verdict

    with nullcontext(ALONE) if rank is None else machine.group(rank) as collectives, machine.running() as events:
        first, second = (learner_for(method, changes, machine.device, collectives, Metered) for _ in range(2))
        first.run(through_task=1)
        second.restore(collectives.compute_once(lambda: _as_stored(first.snapshot())))
        second.run()
        precision = second.model.precision
    if rank != 0:  # the second worker's numbers depend on the first one's
        is_rounded = second.model.backbone.tf32 and not machine.simulated
        assert_like_the_cpu(vars(second.progress), "tf32" if is_rounded else precision, method, changes)
    return +events, [now - before for (_, before), (logs, now) in pairwise(seen) if not logs]


def _as_stored(snapshot):
    return Snapshot(snapshot.progress, {name: tensor.cpu() for name, tensor in snapshot.tensors.items()})


def sites(events, kind):
    """By the line that caused them."""
    return {site.removeprefix(f"{ROOT}/"): count for (found, site), count in events.items() if found == kind}


def rules(machine):
    """The simulator itself refuses, allows and counts what a GPU does."""
    device = machine.device
    with machine.running() as events:
        there, here = torch.ones(3, device=device), torch.ones(3)
        refused = {
            "adding across devices": lambda: there + here,
            "joining across devices": lambda: torch.cat([there, here]),
            "writing to the CPU": lambda: here.sum().add_(there.sum()),
            "indexing the CPU": lambda: here[there.long()],
            "numpy()": lambda: there.numpy(),
            "asarray": lambda: np.asarray(there),
            "pickling": lambda: pickle.dumps(there),
            "the CPU's generator": lambda: torch.randn(3, device=device, generator=torch.Generator()),
        } | (
            {"float64": there.double, "float64 on the CPU": lambda: there.to(here.double())} if device == "mps" else {}
        )
        for name, action in refused.items():
            with suppress(RuntimeError, TypeError):
                action()
                raise AssertionError(f"It allows {name}.")
        waiting = [there.tolist, there.cpu, there.nonzero, there[0].item, there[0].__bool__, lambda: there[there > 0]]
        waiting += [lambda: here.to(device), lambda: there[here.long()], lambda: here.to(device, non_blocking=True)]
        free = [lambda: there * here.sum(), lambda: here.pin_memory().to(device, non_blocking=True), there.sum]
        waits = []
        for action in waiting + free:
            before = Counter(events)
            action()
            waits.append(sum(sites(events - before, "wait").values()))
    assert waits == [1] * len(waiting) + [0] * len(free), waits
