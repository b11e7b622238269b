"""What the contract does for a method that is written outside the package."""

import copy
import inspect
import re

import pytest
import torch
from torch import nn

from cl_core.data.batches import Batch
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Output, Report, Stage
from tests.cl_core.methods import own_methods
from tests.shared_data import ROOT
from tests.tiny import KeepEverySnapshot, assert_identical, learned, learner_for, tiny_config

IMAGES = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
BATCH = Batch(IMAGES, torch.zeros(6, dtype=torch.long))


def config_of(method, changes=None):
    name = method if isinstance(method, str) else f"{method.__module__}:{method.__name__}"
    return tiny_config({"method.name": name} | (changes or {}), "linear-probe/digits")


def backbone_part(learner):
    prefix = "method.backbone.vit."
    return {name.removeprefix(prefix): value for name, value in learner.model.weights().items() if prefix in name}


def test_an_update_inside_a_linear_subclass_trains_and_is_saved_without_the_pretrained_weights():
    saved = backbone_part(learned(config_of(own_methods.Subclassed)))
    assert saved.keys() == {f"blocks.{block}.attn.qkv.update.{part}" for block in range(6) for part in "AB"}
    assert all(value.any() for value in saved.values())


def test_frozen_adapters_are_saved_and_the_wrapped_layers_are_not():
    saved = backbone_part(learned(config_of(own_methods.BranchPerTask)))
    assert {re.sub(r"\.\d\.(weight|bias)", "", name) for name in saved} == {
        f"blocks.{block}.mlp.branches.{task}" for block in range(2) for task in range(3)
    }
    assert all(value.any() for value in saved.values())


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_frozen_weight_that_was_changed_through_data_is_saved(precision):
    saved = backbone_part(learned(config_of(own_methods.HookedAndMerged, {"train.precision": precision})))
    assert saved.keys() == {"blocks.1.attn.qkv.weight"}


def test_dropout_inside_the_backbone_acts_in_training_only():
    method = learned(config_of(own_methods.BranchPerTask)).model.method
    assert not torch.equal(method.train()(BATCH).features, method(BATCH).features)
    assert torch.equal(method.eval()(BATCH).features, method(BATCH).features)


def test_batch_dropout_keeps_the_mean_and_follows_the_image_and_the_key():
    batch, ones = Batch(IMAGES[:3], torch.zeros(3), seeds=(1, 2, 1)), torch.ones(3, 20_000)
    dropped = batch.dropout(ones, 0.25, "a")
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropped[0], dropped[2])
    assert not torch.equal(dropped[0], dropped[1])
    assert not torch.equal(dropped, batch.dropout(ones, 0.25, "b"))
    assert BATCH.dropout(ones, 0.25, "a") is ones


@pytest.mark.parametrize("method", [own_methods.HookedAndMerged, "examples.lora:LoRA"])
def test_the_teacher_is_the_model_as_the_last_task_left_it(method):
    learner, seen = learner_for(config_of(method)), []
    student = learner.model.method

    class Compare(KeepEverySnapshot):
        def advanced(self, progress):
            if progress.step and progress.task:
                assert not any(parameter.requires_grad for parameter in student.previous.parameters())
                assert student.previous not in student.modules()
                assert_identical(student.previous(BATCH).features, seen[-1])
            else:
                assert student.previous is None
            return super().advanced(progress)

        def task_finished(self, progress, model):
            seen.append(student.eval()(BATCH).features.detach())

    learner.run(Compare())
    assert not torch.allclose(seen[1], seen[2])


def test_each_stage_moves_its_parameters_at_its_own_learning_rate():
    config = config_of("examples.lora:LoRA", {"train.optimizer": "sgd", "train.momentum": 0, "train.weight_decay": 0})
    learner, steps = learner_for(config), []
    method, update = learner.model.method, learner.model.method.updates[0].B

    class Watch(KeepEverySnapshot):
        def advanced(self, progress):
            bias = method.heads.layers[0].bias
            steps.append([(p.detach().clone(), None if p.grad is None else p.grad.clone()) for p in (update, bias)])
            return super().advanced(progress)

    learner.run(Watch(), through_task=1)
    assert learner.progress.steps == [3 + 6]
    assert not steps[2][0][0].any()
    for scale, (before, _), (after, gradient) in zip((0.1, 1), steps[3], steps[4], strict=True):
        assert gradient.any()
        torch.testing.assert_close(after, before - scale * config.train.lr * gradient, rtol=1e-5, atol=1e-12)


class Untrained(Method):
    def stages(self, task):
        return []


def test_a_method_without_stages_takes_no_step_and_may_have_one_class_a_task():
    learner = learned(config_of(Untrained, {"data.tasks": 6}))
    assert (learner.progress.steps, learner.progress.losses) == ([0] * 6, {})
    assert learner.progress.scores()["test"].figures()["final_accuracy"] > 100 / 6


class Misspelt(Method):
    def stages(self, task):
        return [Stage(lr_scale={"haeds": 0.1})]


def test_a_learning_rate_for_no_parameter_is_refused():
    with pytest.raises(InputError, match="'haeds', but no parameter's name starts so"):
        learned(config_of(Misspelt))


class WithDeadParameter(Method):
    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.dead, self.rare = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(()))
        self.first_step = True

    def forward(self, batch):
        scale, self.first_step = self.rare if self.first_step else 1, False
        return Output(scale * self.backbone(batch.images))


def test_a_parameter_without_gradient_is_left_alone_and_named_also_after_resuming():
    config, listener = config_of(WithDeadParameter, {"train.weight_decay": 0.1}), KeepEverySnapshot()
    learner, warning = learner_for(config), "^dead got no gradient in task 1, stage 'train'"
    with pytest.warns(UserWarning, match=warning):
        learner.run(listener, through_task=1)
    assert learner.model.method.dead.tolist() == [1, 1, 1]

    resumed = learner_for(config)
    resumed.restore(listener.snapshots[2])
    resumed.model.method.first_step = False
    with pytest.warns(UserWarning, match=warning):
        resumed.run(through_task=1)


class Careless(Method):
    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, batch):
        self.seen += len(batch)
        return Output(self.backbone(batch.images), {"penalty": self.heads.layers[-1].weight.norm()})


def test_what_would_depend_on_how_a_batch_is_divided_is_warned_of_once():
    with pytest.warns(UserWarning) as caught:
        learner_for(config_of(Careless, {"train.micro_batch_size": 4})).run(through_task=1)
    starts = ["The term penalty has no row per image", "`forward` changes the buffer seen"]
    assert [str(warning.message).partition(",")[0] for warning in caught] == starts


class LateThaw(Method):
    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.scales = nn.ParameterList(torch.ones(()) for _ in range(11))
        self.register_buffer("total", torch.zeros(()))

    def add_task(self, task):
        super().add_task(task)
        self.requires_grad_(False)

    def stages(self, task):
        return [Stage(lr_scale={"scales.1": 0})]

    def begin_stage(self, task, work):
        self.scales.requires_grad_(True)

    def forward(self, batch):
        return Output(self.backbone(batch.images) * torch.stack(list(self.scales)).mean())

    def end_task(self, task, work):
        self.total = work.sum_over_task(lambda batch: {"total": batch.images.sum()})["total"]


def test_a_stage_may_unfreeze_and_a_number_in_a_prefix_matches_whole_and_a_buffer_keeps_the_precision():
    method = learned(config_of(LateThaw)).model.method
    assert [index for index, scale in enumerate(method.scales) if scale == 1] == [1]
    assert method.total.dtype == torch.float32


class QueriesAChangingBackbone(Method):
    def forward(self, batch):
        tokens = self.backbone.embed(batch.images)
        assert_identical(self.backbone.query(batch, tokens), self.backbone.class_token(tokens))
        return Output(self.backbone.query(batch, tokens))

    def end_task(self, task, work):
        self.backbone.vit.blocks[0].mlp.fc1.weight.data *= 2


def test_a_cached_query_does_not_outlive_a_change_of_the_backbone():
    assert learned(config_of(QueriesAChangingBackbone, {"train.epochs": 1})).progress.task == 3


def test_a_loss_part_that_begins_late_keeps_its_steps():
    losses = learned(config_of("examples.lora:LoRA")).progress.losses
    assert [value is None for value in losses["distillation"]] == [True] * 9 + [False] * 18


class WithOneLineLoss(Method):
    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.scale = nn.Parameter(torch.ones(backbone.width))

    def forward(self, batch):
        features = self.scale * self.query_features(batch, self.backbone.embed(batch.images))
        return Output(features, losses={"size": 3 * features.square().mean(1)})


class ExtendsEachDefault(WithOneLineLoss):
    def forward(self, batch):
        output = super().forward(batch)
        return Output(output.features, output.losses)

    def loss(self, totals, count):
        return super().loss(totals, count) | {"size": totals["size"] / count}

    def remove_classes(self, labels):
        super().remove_classes(labels)
        self.removed = len(labels)

    def report(self):
        return Report(super().report().metrics | {"removed": self.removed})


def test_a_one_line_loss_trains_as_a_term_does_and_the_defaults_can_be_extended():
    changes = {"train.micro_batch_size": 4, "train.precision": "float64"}
    short, long = (learned(config_of(method, changes)) for method in (WithOneLineLoss, ExtendsEachDefault))
    assert list(short.progress.losses) == ["cross_entropy", "size"]
    torch.testing.assert_close(short.progress.losses, long.progress.losses)
    long.model.remove_classes([0, 1])
    assert long.model.report().metrics == {"removed": 2}


class WithASecondCrossEntropy(WithOneLineLoss):
    def forward(self, batch):
        output = super().forward(batch)
        return Output(output.features, losses={"cross_entropy": output.losses["size"]})


def test_a_one_line_loss_does_not_replace_a_part_of_the_same_name():
    apart, joined = (learned(config_of(kind)).progress.losses for kind in (WithOneLineLoss, WithASecondCrossEntropy))
    assert joined["cross_entropy"][0] == pytest.approx(apart["cross_entropy"][0] + apart["size"][0])


def test_the_manual_lists_exactly_the_hooks():
    manual = (ROOT / "docs/adding-a-method.md").read_text()
    table = manual.partition("## The hooks")[2].partition("\n#")[0]
    hooks = [name for name, value in vars(Method).items() if inspect.isfunction(value)]
    assert re.findall(r"^\| `(\w+)\(", table, re.MULTILINE) == hooks


def test_only_parameters_count_as_trained():
    learner = learned(config_of(own_methods.HookedAndMerged))
    assert learner.model.trained_parameters == 4 * (64 + 3 * 64) + 6 * (64 + 1)
    assert learned(tiny_config(recipe="nearest-mean/digits")).model.trained_parameters == 0


def test_the_state_takes_the_arguments_of_any_module():
    method = learned(tiny_config()).model.method
    assert method.state_dict(prefix="m.").keys() == {f"m.{name}" for name in method.state_dict()}
    assert method.state_dict(keep_vars=True)["experts"] is method.experts
    twin = copy.deepcopy(method)
    assert twin.state_dict().keys() == method.state_dict().keys()
    assert twin.load_state_dict({}, strict=False).missing_keys == sorted(method.weights())
    with pytest.raises(ValueError, match="differ in experts"):
        twin.load_state_dict({name: value for name, value in method.state_dict().items() if name != "experts"})


def test_the_manual_shows_the_lora_example_as_it_is():
    source = (ROOT / "examples/lora.py").read_text()
    assert source.partition('"""\n\n')[2] in (ROOT / "docs/adding-a-method.md").read_text()
