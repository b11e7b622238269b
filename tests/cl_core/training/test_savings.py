from functools import partial

import pytest
import torch

from cl_core.data.batches import Batch, BatchReader
from cl_core.errors import InputError
from cl_core.methods.contract import Output
from cl_core.methods.cpg.method import CPG
from cl_core.training.collectives import Collectives
from cl_core.training.sharding import Shard
from cl_core.training.step import TrainingStep
from tests.cl_core.methods.cases import NEEDS
from tests.tiny import assert_identical, learned, learner_for, tiny_config


class Apart(CPG):
    def end_task(self, task, work):
        super().end_task(task, work)
        self.experts.mul_(1)


class ShiftedAfterwards(CPG):
    """Its features change after CPG's pass, and not through a parameter."""

    def end_task(self, task, work):
        self.kept["shift"] = torch.zeros(())
        super().end_task(task, work)
        self.kept["shift"] += 1

    def trace(self, batch):
        features, routing = super().trace(batch)
        return (features if self.training else features + self.kept["shift"]), routing


class DoubledInTests(CPG):
    def forward(self, batch):
        output = super().forward(batch)
        return output if self.training else Output(2 * output.features, output.terms)


def test_dropped_patches_are_as_if_the_others_could_not_attend_to_them():
    backbone = learner_for(tiny_config({"backbone.image_size": 48})).model.backbone
    batch = Batch(
        torch.randn(5, 3, 48, 48, generator=torch.Generator().manual_seed(0)), torch.zeros(5), (1, 2, 3, 4, 5)
    )
    kept = batch.choose(4, among=9)
    assert len({tuple(sorted(row)) for row in kept.tolist()}) > 1
    with backbone.keeping(kept):
        found = backbone(batch.images)

    visible = torch.zeros(5, 10, dtype=torch.bool).scatter(1, kept + 1, True)
    visible[:, 0] = True
    tokens = backbone.embed(batch.images)
    for block in backbone.vit.blocks:
        tokens = block(tokens, attn_mask=torch.where(visible, 0.0, -torch.inf)[:, None, None])
    torch.testing.assert_close(found, backbone.final_norm(tokens[:, 0]))


def test_patches_are_dropped_in_training_only():
    learner, seen = learner_for(tiny_config({"train.drop_patches": 0.5})), set()
    method = learner.model.method
    method.backbone.vit.blocks[0].norm2.register_forward_pre_hook(
        lambda _, x: seen.add((method.training, x[0].shape[1] - method.settings.length))
    )
    learner.run(through_task=1)
    assert seen == {(True, 3), (False, 5)}


def test_rotary_positions_refuse_to_drop_patches():
    with pytest.raises(InputError, match="rotary"):
        learner_for(tiny_config({"train.drop_patches": 0.5, "backbone.name": "eva02_tiny_patch14_224"}))


@pytest.mark.parametrize("method", ["evoprompt-s", "l2p", "dualprompt", "coda-prompt"])
def test_a_test_images_query_is_computed_once_and_changes_no_result(method, monkeypatch):
    config = tiny_config({"train.epochs": 1} | NEEDS.get(method, {}), f"{method}/digits")
    remembered, computed = Batch.remembered, []

    def counting(batch, name, compute):
        if batch.memory is not None and name not in batch.memory:
            computed.append(len(batch))
        value = remembered(batch, name, compute)
        torch.testing.assert_close(value, compute(), rtol=0, atol=0)
        return value

    monkeypatch.setattr(Batch, "remembered", counting)
    assert sum(learned(config).progress.sizes["test"]) == sum(computed)


@pytest.mark.parametrize(
    "changes", [{"classifier": "gaussian"}, {"gaussian.follow_drift": True}, {"classifier": "ridge", "ridge.width": 50}]
)
def test_cpgs_pass_for_the_covariances_serves_the_classifier_and_changes_no_result(changes, monkeypatch):
    read, passes = BatchReader.read, []

    def counting(reader, requests):
        requests = list(requests)
        if not requests[0].seeds and requests[0].rows[0] in training_rows:
            passes.append(requests)
        return read(reader, requests)

    config = tiny_config(changes)
    training_rows = {row for task in learner_for(config).scenario.tasks for row in task.rows["train"]}
    monkeypatch.setattr(BatchReader, "read", counting)
    together = learned(config)
    assert len(passes) == 3

    apart = learned(tiny_config(changes | {"method.name": f"{__name__}:Apart"}))
    assert_identical(together.snapshot().tensors, apart.snapshot().tensors)
    assert len(passes) == 3 + 6


def test_the_classifier_is_fitted_to_the_features_of_a_subclass_that_changes_them():
    plain, doubled = (learned(tiny_config({"method.name": name})) for name in ("cpg", f"{__name__}:DoubledInTests"))
    fitted_to = [learner.model.classifier.state["class_sums"] for learner in (plain, doubled)]
    torch.testing.assert_close(2 * fitted_to[0], fitted_to[1])
    shifted = learned(tiny_config({"method.name": f"{__name__}:ShiftedAfterwards"})).model
    torch.testing.assert_close(shifted.classifier.state["class_sums"], fitted_to[0] + 7, rtol=0, atol=1e-5)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.soak)])
def test_compiled_blocks_give_the_same_gradients_in_uneven_micro_batches_with_a_few_graphs(backend, monkeypatch):
    """Generating code takes minutes, so `make test` stops at the graphs."""
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    images = torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    shard, gradients = Shard(Batch(images, torch.arange(8) % 2), 8), []
    for compiled in (False, True):
        learner = learner_for(tiny_config({"train.compile": compiled, "method.noise": False}))
        learner.model.add_task(learner.scenario.tasks[0])
        method = learner.model.method
        TrainingStep(method, Collectives(), micro_batch_size=5).compute(shard, [method.experts])
        gradients.append(method.experts.grad)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4 * gradients[0].abs().max().item())
    assert counters["stats"]["unique_graphs"] == 6  # the first, the four middle and the last blocks, for two sizes
