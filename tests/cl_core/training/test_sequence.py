import pytest
import torch
import torch.nn.functional as F

from cl_core.data.batches import Batch
from cl_core.data.transforms import Transform
from cl_core.errors import Diverged, InputError
from cl_core.training.collectives import Collectives
from cl_core.training.settings import TrainSettings
from cl_core.training.sharding import Shard
from cl_core.training.step import TrainingStep
from tests.tiny import KeepEverySnapshot, assert_identical, learned, learner_for, tiny_config


@pytest.mark.parametrize("micro_batch_size", [2, 7])
def test_the_float32_gradient_is_that_of_the_papers_loss_on_the_whole_batch(micro_batch_size):
    learner = learned(tiny_config({"method.noise": False, "method.temperature": 28}))
    method, parameters = learner.model.method, [p for p in learner.model.method.parameters() if p.requires_grad]
    batch = Batch(torch.randn(7, 3, 32, 32, generator=torch.Generator().manual_seed(0)), 4 + torch.arange(7) % 2)

    features, routing = method.trace(batch)
    loss = F.cross_entropy(method.heads.layers[2](features) / 28, batch.labels - 4)
    for block in range(6):
        mixture = routing["mixture"][:, block]
        for total in (mixture.sum(0), (mixture > 0).float().sum(0)):
            loss = loss + 0.05 / 6 * total.var() / (total.mean() ** 2 + 1.2e-7)
    expected = torch.autograd.grad(loss, parameters)

    losses = TrainingStep(method, Collectives(), micro_batch_size).compute(Shard(batch, 7), parameters)
    assert sum(losses.values()).item() == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close([parameter.grad for parameter in parameters], list(expected), atol=1e-7, rtol=1e-4)


def test_a_batch_that_runs_out_of_memory_is_halved_until_it_fits():
    config = tiny_config({"train.precision": "float64"})
    cramped, refused = learner_for(config), []

    def hold_two_images(method, inputs):
        if method.training and len(inputs[0]) > 2:
            refused.append(len(inputs[0]))
            raise torch.OutOfMemoryError

    cramped.model.method.register_forward_pre_hook(hold_two_images)
    cramped.run()
    assert refused == [6, 3]
    torch.testing.assert_close(cramped.snapshot().tensors, learned(config).snapshot().tensors, rtol=1e-7, atol=1e-8)


def test_the_accuracy_matrix_counts_each_test_image_once_among_all_classes_seen():
    learner = learned(tiny_config({"data.classes": 7, "images.normalize": "none"}))
    transform, scenario, correct = Transform(learner.experiment.images, 32), learner.scenario, []
    for task in scenario.tasks:
        pixels = torch.stack([transform(scenario.table.images.open(row)) for row in task.rows["test"]])
        predicted = learner.model.scores(Batch(pixels / 255, torch.zeros(len(pixels)))).argmax(1)
        correct.append(int((predicted.numpy() == scenario.labels[task.rows["test"]]).sum()))
    assert learner.progress.sizes["test"] == [15, 10, 10]
    assert learner.progress.correct["test"][-1] == correct


def test_a_nan_loss_stops_at_once_and_is_never_checkpointed():
    learner, listener = learner_for(tiny_config()), KeepEverySnapshot()

    def poison(module, inputs, features):
        return features * torch.nan if (learner.progress.task, learner.progress.step) == (1, 2) else features

    learner.model.backbone.register_forward_hook(poison)
    with pytest.raises(Diverged, match="the loss is nan at task 2, step 3"):
        learner.run(listener)
    last = listener.snapshots[-1]
    assert (last.progress.task, last.progress.step) == (1, 2)
    assert all(tensor.isfinite().all() for tensor in last.tensors.values())


def test_one_class_a_task_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"single class.*loss would be zero"):
        learned(tiny_config({"data.tasks": 6}))


def test_the_rate_drops_after_passes_50_and_80():
    settings = TrainSettings(epochs=100, lr=0.01, lr_drops=[0.5, 0.8])
    assert [settings.rate(epoch) for epoch in (0, 49, 50, 79, 80)] == pytest.approx([1e-2, 1e-2, 1e-3, 1e-3, 1e-4])


def test_results_follow_the_seed_and_not_the_random_state_of_the_process():
    torch.manual_seed(1)
    first = learned(tiny_config())
    torch.manual_seed(2)
    assert_identical(learned(tiny_config()).snapshot().tensors, first.snapshot().tensors)
    assert learned(tiny_config({"seed": 1})).progress.losses != first.progress.losses


@pytest.mark.slow
def test_spawned_loaders_give_the_same_weights():
    spawned = learned(tiny_config({"train.loader_processes": 1}))
    assert_identical(spawned.snapshot().tensors, learned(tiny_config()).snapshot().tensors)
