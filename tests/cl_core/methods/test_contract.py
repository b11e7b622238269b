"""What every method promises, whatever it does inside."""

import copy
import dataclasses
from functools import cache
from typing import Literal, get_args, get_origin

import pytest
import torch

from cl_core.data.batches import Batch
from cl_core.methods import METHODS
from cl_core.methods.contract import Replaying
from cl_core.models.loading import load_backbone
from cl_core.settings import first_task_affected
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import CPU, Learner
from cl_core.training.state import Snapshot
from tests.cl_core.methods import own_methods as own
from tests.cl_core.methods.cases import NEEDS, journey, scenario_of
from tests.process_group import learned_by_workers
from tests.shallow import shallow
from tests.tiny import KeepEverySnapshot, assert_identical, tiny_config

EVERY_TASK = {"method.train_later_tasks": True, "method.held_out": 0.1, "method.min_gain": 0, "method.shift": 0.1}
CHEAPER = {"train.drop_patches": 0.5, "images.batch_crop_from": 8}
OVER_CLASSES = {name: (name, {"classifier": "own"}) for name in METHODS} | {
    "cpg": ("cpg", {"classifier": "own", "method.noise": False}),
    "cpg with noise and the Gaussian classifier": ("cpg", {"classifier": "gaussian", "method.noise": True}),
    "cpg with the ridge head and cheaper steps": ("cpg", CHEAPER | {"classifier": "ridge", "ridge.width": 50}),
    "cpg following drift": ("cpg", {"classifier": "gaussian", "gaussian.follow_drift": True, "readout.blocks": 1}),
    "dualprompt following drift": ("dualprompt", {"classifier": "gaussian", "gaussian.follow_drift": True}),
    "l2p with a batch vote": ("l2p", {"classifier": "own", "method.batch_vote": True, "method.pool": 100}),
    "graft with its classifier": ("graft", {"method.teacher_size": 0, "calibration.held_out": 0.2}),
    "graft training every task": ("graft", EVERY_TASK | {"method.teacher_size": 0, "classifier": "own"}),
    "the documented example": ("linear-probe", {"method.name": "examples.steady_prompt:SteadyPrompt"}),
    **{case: ("linear-probe", settings) for case, settings in own.SETTINGS.items()},
}
ALL_CASES = OVER_CLASSES | {f"{case} over domains": recipe for case, recipe in OVER_CLASSES.items()}
# The slower tests take only those over domains that keep statistics by class. The rest have just the shared heads.
BY_CLASS = (
    "graft with its classifier",
    "cpg with noise and the Gaussian classifier",
    "clip-cpg",
    "evoprompt-s",
    "nearest-mean",
    "ssiat",
    "ease",
)
CASES = [*OVER_CLASSES, *(f"{case} over domains" for case in BY_CLASS)]
ALSO_WITH_THREE = ["cpg with noise and the Gaussian classifier", "evoprompt-s", "ByLabel"]
every_method = pytest.mark.parametrize("case", CASES)


loaded_once = cache(load_backbone)


@pytest.fixture(autouse=True)
def _copy_the_backbone_rather_than_build_it(monkeypatch):
    monkeypatch.setattr("cl_core.training.growth.load_backbone", lambda settings: copy.deepcopy(loaded_once(settings)))


def experiment(case, changes=None):
    method, changed = ALL_CASES[case]
    config = tiny_config(shallow(method) | NEEDS.get(method, {}) | changed | (changes or {}), f"{method}/digits")
    return config, scenario_of(config, domains=case not in OVER_CLASSES)


def uneven(case, changes=None):
    """Tasks of 11 images in batches of 5, so that the last batch is smaller than the worker count."""
    settings = {"train.precision": "float64", "train.batch_size": 5, "train.epochs": 1}
    config, scenario = experiment(case, settings | (changes or {}))
    tasks = [dataclasses.replace(t, rows=t.rows | {"train": t.rows["train"][:11]}) for t in scenario.tasks]
    return config, dataclasses.replace(scenario, tasks=tasks)


def learned(config, scenario, through_task=None):
    learner = Learner(config, scenario)
    learner.run(through_task=through_task)
    return learner


@cache
def learned_alone(case):
    return learned(*uneven(case))


def assert_same_experiment(snapshot, expected):
    torch.testing.assert_close(snapshot.tensors, expected.tensors, rtol=1e-7, atol=1e-8)
    torch.testing.assert_close(snapshot.progress.losses, expected.progress.losses, rtol=1e-7, atol=1e-8)
    assert snapshot.progress.correct == expected.progress.correct


def assert_identical_experiment(snapshot, expected):
    assert_identical(snapshot.tensors, expected.tensors)
    assert snapshot.progress.losses == expected.progress.losses
    assert snapshot.progress.steps == expected.progress.steps
    assert snapshot.progress.correct == expected.progress.correct


def some_images():
    return torch.randn(64, 3, 32, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def sharded(request, tmp_path_factory):
    """Starting the workers is a cost of its own, so one group serves all the selected cases."""

    @cache
    def snapshots(workers):
        tests = [item for item in request.session.items if "sharded" in item.fixturenames and item.path == request.path]
        cases = [test.callspec.params["case"] for test in tests if test.callspec.params["workers"] == workers]
        results = learned_by_workers([uneven(case) for case in cases], workers, tmp_path_factory.mktemp("group"))
        return dict(zip(cases, results, strict=True))

    return snapshots


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "workers"), [journey(case, 2) for case in CASES] + [(case, 3) for case in ALSO_WITH_THREE]
)
def test_the_worker_count_does_not_change_the_result(case, workers, sharded):
    assert_same_experiment(sharded(workers)[case], learned_alone(case).snapshot())


@pytest.mark.parametrize("case", list(map(journey, OVER_CLASSES)))
def test_micro_batches_do_not_change_the_result(case):
    split = learned(*uneven(case, {"train.micro_batch_size": 3}))
    assert_same_experiment(split.snapshot(), learned_alone(case).snapshot())


@pytest.mark.parametrize("case", list(map(journey, CASES)))
def test_resuming_from_any_checkpoint_is_bit_identical(case):
    config, scenario = experiment(case)
    unbroken, listener = Learner(config, scenario), KeepEverySnapshot()
    unbroken.run(listener)
    stage_ends = {(1, span.steps.stop) for span in unbroken.schedule(scenario.tasks[1]).spans[:-1]}
    places = {(2, 0), (1, 4), (2, 6), *stage_ends}
    if not any(unbroken.progress.steps[1:]):
        places |= {(0, 4), (1, 0)}
    chosen = [s for s in listener.snapshots if (s.progress.task, s.progress.step) in places]
    assert len(chosen) >= (3 if unbroken.progress.losses else 1)

    for snapshot in {(s.progress.task, s.progress.step): s for s in chosen}.values():
        resumed = Learner(config, scenario)
        resumed.restore(snapshot)
        resumed.run()
        assert_identical_experiment(resumed.snapshot(), unbroken.snapshot())


@every_method
def test_no_training_image_is_read_outside_its_own_task_unless_the_memory_names_it(case):
    config, scenario = experiment(case, {"train.epochs": 1})
    opened, kept = [], set()

    class Spy:
        def open(self, row):
            opened.append((learner.progress.task, row))
            if isinstance(method := learner.model.method, Replaying) and learner.progress.step == 0:
                kept.update((learner.progress.task, row) for row in method.replay().rows)
            return scenario.table.images.open(row)

    learner = Learner(config, dataclasses.replace(scenario, table=dataclasses.replace(scenario.table, images=Spy())))
    learner.run()

    for task in scenario.tasks:
        unkept = (during for during, row in opened if row in task.rows["train"] and (during, row) not in kept)
        assert set(unkept) == {task.index}


@pytest.mark.parametrize("case", ALL_CASES)
def test_a_prediction_depends_on_neither_its_batch_nor_its_task(case):
    model, images = learned_alone(case).model, some_images()

    with torch.no_grad():
        together = model.scores(Batch(images, torch.arange(64) % 6))
        for size in (1, 7):
            unlabelled = Batch(images[:14].flip(0), torch.zeros(14, dtype=torch.long)).split(size)
            torch.testing.assert_close(torch.cat([model.scores(batch) for batch in unlabelled]).flip(0), together[:14])
    assert together.shape == (64, 6)


@every_method
def test_the_weights_alone_give_the_same_predictions(case):
    learner, batch = learned_alone(case), Batch(some_images()[:8], torch.zeros(8, dtype=torch.long))
    loaded = ContinualModel(learner.experiment, 3, CPU)
    loaded.restore(Snapshot(learner.progress, learner.model.weights()), learner.scenario.tasks)
    loaded.method.eval()

    with torch.no_grad():
        assert_identical(loaded.scores(batch), learner.model.scores(batch))


def other_values(value, field):
    if isinstance(value, bool):
        return [not value]
    if get_origin(field.annotation) is Literal:
        return [other for other in get_args(field.annotation) if other != value]
    return [value * 2 if isinstance(value, int) else value / 2]


@pytest.mark.parametrize("case", [*METHODS, "the documented example"])
def test_a_setting_that_matters_from_the_second_task_leaves_the_first_alone(case):
    config, scenario = experiment(case, {"train.epochs": 1})
    settings = config.method
    later = [(key, value, field) for key, value, field in settings.leaves() if first_task_affected(field) > 1]
    changes = [{key: other} for key, value, field in later for other in other_values(value, field)]

    def first_task(change):
        changed = config.model_copy(update={"method": type(settings)(**settings.model_dump() | change)})
        return learned(changed, scenario, through_task=1).snapshot()

    expected = first_task({})
    assert expected.progress.task == 1
    for change in changes:
        # A setting may need another to be changed before it is read at all.
        with_others = (other | change for other in [{}, *changes])
        in_effect = (both for both in with_others if not change.keys() & settings.model_copy(update=both).ignored())
        assert_identical_experiment(first_task(next(in_effect, change)), expected)
