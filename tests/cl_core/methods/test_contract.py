"""What every method promises, whatever it does inside."""

import dataclasses

import pytest
import torch

from cl_core.data.batches import Batch
from cl_core.data.scenario import load_scenario
from cl_core.methods import METHODS
from cl_core.training.sequence import Learner
from tests.process_group import learned_by_workers
from tests.tiny import KeepEverySnapshot, assert_identical, learned, learner_for, tiny_config

CASES = {name: (f"{name}/digits", {"classifier": "own"}) for name in METHODS} | {
    "cpg with noise and the Gaussian classifier": ("cpg/digits", {"classifier": "gaussian", "method.noise": True}),
}
every_method = pytest.mark.parametrize("case", CASES)


def config_of(case, changes=None):
    recipe, own = CASES[case]
    return tiny_config(own | (changes or {}), recipe)


def uneven(case, changes=None):
    """Tasks of 11 images in batches of 5, so that the last batch is smaller than the worker count."""
    config = config_of(case, {"train.precision": "float64", "train.batch_size": 5} | (changes or {}))
    scenario = load_scenario(config.data, config.seed)
    tasks = [dataclasses.replace(t, rows=t.rows | {"train": t.rows["train"][:11]}) for t in scenario.tasks]
    return config, dataclasses.replace(scenario, tasks=tasks)


def final_snapshot(config, scenario):
    learner = Learner(config, scenario)
    learner.run()
    return learner.snapshot()


def assert_same_experiment(snapshot, expected):
    torch.testing.assert_close(snapshot.tensors, expected.tensors, rtol=1e-7, atol=1e-8)
    torch.testing.assert_close(snapshot.progress.losses, expected.progress.losses, rtol=1e-7, atol=1e-8)
    assert snapshot.progress.correct == expected.progress.correct


@pytest.fixture(scope="module", params=[2, 3])
def sharded(request, tmp_path_factory):
    snapshots = learned_by_workers([uneven(case) for case in CASES], request.param, tmp_path_factory.mktemp("group"))
    return dict(zip(CASES, snapshots, strict=True))


@pytest.mark.slow
@every_method
def test_the_worker_count_does_not_change_the_result(case, sharded):
    assert_same_experiment(sharded[case], final_snapshot(*uneven(case)))


@every_method
def test_micro_batches_do_not_change_the_result(case):
    split = final_snapshot(*uneven(case, {"train.micro_batch_size": 2}))
    assert_same_experiment(split, final_snapshot(*uneven(case)))


@every_method
def test_resuming_from_any_checkpoint_is_bit_identical(case):
    config, listener = config_of(case), KeepEverySnapshot()
    unbroken = learner_for(config)
    unbroken.run(listener)
    chosen = [s for s in listener.snapshots if (s.progress.task, s.progress.step) in {(1, 0), (1, 4), (2, 6)}]
    assert chosen

    for snapshot in chosen:
        resumed = learner_for(config)
        resumed.restore(snapshot)
        resumed.run()
        assert_identical(resumed.snapshot().tensors, unbroken.snapshot().tensors)
        assert resumed.progress.losses == unbroken.progress.losses
        assert resumed.progress.correct == unbroken.progress.correct


@every_method
def test_no_training_image_is_read_outside_its_own_task(case):
    config = config_of(case)
    scenario = load_scenario(config.data, config.seed)
    opened = []

    class Spy:
        def open(self, row):
            opened.append((learner.progress.task, row))
            return scenario.table.images.open(row)

    learner = Learner(config, dataclasses.replace(scenario, table=dataclasses.replace(scenario.table, images=Spy())))
    learner.run()

    for task in scenario.tasks:
        assert {during for during, row in opened if row in task.rows["train"]} == {task.index}


@every_method
def test_a_prediction_depends_on_neither_its_batch_nor_its_task(case):
    model = learned(config_of(case, {"train.precision": "float64"})).model
    images = torch.randn(64, 3, 32, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    with torch.no_grad():
        together = model.scores(Batch(images, torch.arange(64) % 6))
        for size in (1, 7):
            unlabelled = Batch(images.flip(0), torch.zeros(64, dtype=torch.long)).split(size)
            torch.testing.assert_close(torch.cat([model.scores(batch) for batch in unlabelled]).flip(0), together)
    assert together.shape == (64, 6)
