"""Few-shot sessions, streams, long tails and several sources in the one loop."""

import dataclasses
from functools import cache

import numpy as np
import pytest
import torch

from cl_core.data.batches import Request
from cl_core.data.scenario import load_scenario
from cl_core.errors import InputError
from cl_core.training.sequence import Learner
from orchestration.config.resolve import load_config
from tests.cl_core.methods.cases import NEEDS
from tests.cl_core.methods.test_contract import assert_identical_experiment, assert_same_experiment
from tests.process_group import learned_by_workers
from tests.shallow import shallow
from tests.tiny import TINY, KeepEverySnapshot

STREAM = {"data.scenario": "stream", "data.tasks": 5, "data.phases": 2, "data.blurry_share": 0.5}
FEW_SHOT = {"data.shots": 2, "train.first_epochs": 3}
CASES = {
    **{f"{method} on a stream": (method, STREAM) for method in ("graft", "er", "der", "icarl", "fecam", "layup")},
    "icarl on few shots": ("icarl", FEW_SHOT),
    "graft on a long tail": ("graft", {"data.long_tail": 0.15, "data.tail_order": "shuffled"}),
}


def experiment(method, changes):
    settings = TINY | shallow(method) | NEEDS.get(method, {}) | {"train.precision": "float64"} | changes
    settings |= {"method.teacher_size": 0} if method == "graft" else {}
    if changes.get("data.scenario"):
        del settings["train.epochs"]
    config = load_config(f"{method}/digits", settings)
    return config, load_scenario(config.data, config.seed)


@cache
def unbroken(case):
    learner, listener = Learner(*experiment(*CASES[case])), KeepEverySnapshot()
    learner.run(listener)
    return learner, listener.snapshots


@pytest.mark.slow
def test_the_worker_count_does_not_change_any(tmp_path):
    for case, snapshot in zip(
        CASES, learned_by_workers([experiment(*c) for c in CASES.values()], 2, tmp_path), strict=True
    ):
        assert_same_experiment(snapshot, unbroken(case)[0].snapshot())
        assert snapshot.progress.further == unbroken(case)[0].progress.further


@pytest.mark.parametrize("case", CASES)
def test_resuming_is_bit_identical(case):
    learner, snapshots = unbroken(case)
    for snapshot in (snapshots[0], snapshots[len(snapshots) * 2 // 3]):
        resumed = Learner(learner.experiment, learner.scenario)
        resumed.restore(snapshot)
        resumed.run()
        assert_identical_experiment(resumed.snapshot(), learner.snapshot())
        assert resumed.progress.further == learner.progress.further


@pytest.mark.parametrize("case", ["der on a stream", "icarl on few shots", "graft on a long tail"])
@torch.no_grad()
def test_the_figures_are_those_of_each_images_scores(case):
    learner = unbroken(case)[0]
    scenario, right, given = learner.scenario, {}, []
    for task in scenario.tasks:
        taught = sorted(set(scenario.labels[task.rows["train"]].tolist()))
        for row in task.rows["test"].tolist():
            (batch,) = learner.model.reader(scenario).read([Request((row,))])
            scores, label = learner.model.scores(batch)[0], batch.labels.item()
            right.setdefault(label, []).append(scores.argmax() == label)
            given.append(taught[scores[taught].argmax()] == label)

    def accuracy(labels):
        return 100 * np.mean([hit for label in labels for hit in right[label]])

    scores, expected = learner.progress.scores()["test"], {"task_given_accuracy": 100 * np.mean(given)}
    if "stream" in case:
        expected["anytime_accuracy"] = np.mean(scores.accuracy_by_stage)
    elif "shots" in case:
        base, novel = accuracy([0, 1]), accuracy([2, 3, 4, 5])
        expected |= {
            "base_accuracy": base,
            "novel_accuracy": novel,
            "harmonic_accuracy": 2 * base * novel / (base + novel),
        }
    else:
        trained_on = scenario.labels[scenario.learned_rows()].tolist()
        by_count = sorted(range(6), key=lambda label: -trained_on.count(label))
        expected |= {"head_accuracy": accuracy(by_count[:3]), "tail_accuracy": accuracy(by_count[3:])}
    assert scores.further == pytest.approx(expected)
    assert scores.figures()["final_accuracy"] == pytest.approx(accuracy(range(6)))


def test_the_base_task_has_its_own_epochs():
    learner = Learner(*experiment("linear-probe", FEW_SHOT))
    learner.run()
    assert learner.progress.steps == [3 * 3, 2 * 1, 2 * 1]


@pytest.mark.parametrize(("method", "changes", "tasks"), [("er", {}, 5), ("graft", {"method.first_steps": 64}, 1)])
def test_a_stream_trains_on_each_image_once_and_in_its_order(method, changes, tasks):
    learner, trained_on = Learner(*experiment(method, STREAM | changes)), []

    def note(module, arguments):
        if module.training:
            current = learner.scenario.tasks[learner.progress.task].rows["train"]
            trained_on.extend(row for row in arguments[0].rows if row in current)

    learner.model.method.register_forward_pre_hook(note)
    learner.run()
    assert trained_on == [row for task in learner.scenario.tasks[:tasks] for row in task.rows["train"]]


@pytest.mark.parametrize("method", ["frozen", "fecam"])
def test_a_method_of_statistics_ends_a_stream_as_it_ends_joint_training(method):
    streamed, joint = (Learner(*experiment(method, changes)) for changes in (STREAM, {"data.tasks": 1}))
    scores = []
    for learner in (streamed, joint):
        learner.run()
        (batch,) = learner.model.reader(learner.scenario).read([Request(tuple(range(20)))])
        scores.append(learner.model.scores(batch)[:, np.argsort(learner.scenario.class_names)])
    torch.testing.assert_close(*scores)


def test_other_test_images_leave_the_model_as_it_is():
    learner = unbroken("icarl on a stream")[0]
    tasks = [
        dataclasses.replace(task, rows=task.rows | {"test": task.rows["test"][:1]}) for task in learner.scenario.tasks
    ]
    other = Learner(learner.experiment, dataclasses.replace(learner.scenario, tasks=tasks))
    other.run()
    torch.testing.assert_close(other.snapshot().tensors, learner.snapshot().tensors, rtol=0, atol=0)


def test_a_method_that_cannot_learn_a_class_again_is_refused_with_those_that_can():
    with pytest.raises(InputError, match=r"cpg cannot .* can: graft, nearest-mean, fecam, layup, er, der, icarl\."):
        Learner(*experiment("cpg", STREAM)).run()
