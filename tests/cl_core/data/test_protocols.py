"""Each scenario's split, against a plain statement of its protocol."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from cl_core.data.digests import image_digests
from cl_core.data.scenario import build_scenario, load_scenario
from cl_core.data.settings import DataSettings
from cl_core.data.stream import si_blurry
from cl_core.data.table import TEST, TRAIN, ImageTable
from cl_core.errors import InputError
from orchestration.config.resolve import load_config
from tests.image_files import contents, places, png, scenario_of, sizes, write_file, write_images


@cache
def table_of(classes, train, test):
    labels = np.repeat(np.arange(classes), train + test)
    splits = np.tile([TRAIN] * train + [TEST] * test, classes)
    names = [f"{row:06d}" for row in range(len(labels))]
    return ImageTable(None, names, labels, splits, [f"c{label:03d}" for label in range(classes)], "")


def benchmark(name, table=(100, 500, 10), seed=0, method="frozen", **changes):
    config = load_config(f"{method}/{name}", {f"data.{key}": value for key, value in changes.items()})
    return build_scenario(table_of(*table), config.data, seed)


def counts(scenario, split="train"):
    return np.bincount(scenario.labels[np.concatenate([task.rows[split] for task in scenario.tasks])]).tolist()


def names(scenario):
    return [[scenario.class_names[label] for label in task.labels] for task in scenario.tasks]


@pytest.mark.parametrize(
    ("name", "table", "sessions"),
    [("cifar100-fewshot", (100, 500, 10), [60] + [5] * 8), ("cub200-fewshot", (200, 30, 10), [100] + [10] * 10)],
)
@pytest.mark.parametrize("method", ["graft", "ranpac"])
def test_few_shot_sessions_follow_a_full_base_task(name, table, sessions, method):
    scenario = benchmark(name, table, method=method)
    assert [len(task.classes) for task in scenario.tasks] == sessions
    assert counts(scenario) == [table[1]] * sessions[0] + [5] * sum(sessions[1:])
    assert counts(scenario, "test") == [10] * table[0]
    assert scenario.class_names == sorted(scenario.class_names)


def test_the_seed_draws_the_shots_and_validation_takes_none_of_them():
    first, again, other = (benchmark("cifar100-fewshot", seed=seed).tasks[1].rows["train"] for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()
    scenario = benchmark("cifar100-fewshot", validation=0.1, train_per_class=100)
    assert (counts(scenario), counts(scenario, "validation")) == ([90] * 60 + [5] * 40, [10] * 100)


def test_a_long_tail_falls_from_500_images_to_5():
    expected = [int(500 * 0.01 ** (c / 99)) for c in range(100)]
    ordered, shuffled = (benchmark("cifar100-longtail", tail_order=order) for order in ("ordered", "shuffled"))
    assert counts(ordered) == expected
    assert (expected[0], expected[-1], sum(expected)) == (500, 5, 10_847)
    assert sorted(counts(shuffled), reverse=True) == expected != counts(shuffled)
    assert counts(ordered, "test") == [10] * 100


@pytest.mark.parametrize("seed", range(20))
def test_si_blurry_keeps_disjoint_classes_whole_and_moves_at_most_a_tenth_of_the_others(seed):
    by_class = np.split(np.arange(100 * 50), 100)
    phases = si_blurry(by_class, DataSettings(), np.random.default_rng(seed))
    assert len(phases) == 5
    assert sorted(np.concatenate(phases).tolist()) == list(range(5000))
    held = np.array([np.bincount(rows // 50, minlength=100) for rows in phases])
    unblurred = si_blurry(by_class, DataSettings(blurry_share=0), np.random.default_rng(seed))
    home = np.array([np.bincount(rows // 50, minlength=100) for rows in unblurred])
    assert (home.max(0) == 50).all()
    assert (held[:, :50] == home[:, :50]).all()
    assert all((np.diff(half.argmax(0)) >= 0).all() for half in np.split(home, 2, axis=1))
    assert 0 < (held * (home == 0)).sum() <= 250


def test_the_phases_have_random_sizes():
    by_class = np.split(np.arange(1000), 100)
    drawn = np.array(
        [list(map(len, si_blurry(by_class, DataSettings(), np.random.default_rng(s)))) for s in range(200)]
    )
    assert drawn.mean(0) == pytest.approx([200] * 5, abs=35)
    assert (drawn.std(0) > 80).all()


def test_the_stream_shows_each_image_once_and_is_tested_every_1000_on_the_classes_seen():
    scenario = benchmark("cifar100-blurry")
    assert sizes(scenario, "train") == [1000] * 50
    assert len(set(scenario.learned_rows().tolist())) == 50_000
    seen, tested = set(), Counter()
    for task in scenario.tasks:
        seen |= set(scenario.labels[task.rows["train"]].tolist())
        tested += Counter(scenario.labels[task.rows["test"]].tolist())
        assert task.online
        assert tested == dict.fromkeys(seen, 10)
        assert set(task.classes) == seen
    assert len(benchmark("cifar100-blurry", validation=0.1).tasks) == 50


def test_where_a_stream_is_cut_does_not_change_it():
    few, many = (benchmark("cifar100-blurry", (20, 30, 2), tasks=tasks) for tasks in (3, 17))
    assert few.learned_rows().tolist() == many.learned_rows().tolist()


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        (
            "cifar100-fewshot",
            {"train_per_class": 4},
            "data.shots is 5, but the class 'c060' has only 4 training images",
        ),
        ("cifar100-fewshot", {"tasks": 1, "first_task": None}, "data.shots would be ignored"),
        ("cifar100-longtail", {"train_per_class": 30}, r"leaves the class 'c0\d\d' no image.* Use 0.0334 or more"),
        ("cifar100-blurry", {"classes": 2, "train_per_class": 2, "tasks": 5}, "the stream has only 4 images"),
        ("cifar100-blurry", {"first_task": 2}, "data.first_task shapes tasks"),
        ("cifar100-10", {"phases": 3}, "data.phases would be ignored"),
    ],
)
def test_a_setting_that_cannot_be_met_is_refused_with_its_cause(name, changes, cause):
    with pytest.raises(InputError, match=cause):
        benchmark(name, **changes)


def manifest(folder, rows):
    """From `label split task` for each image."""
    for number in range(len(rows)):
        write_file(folder / f"{number}.png", png(str(number)))
    lines = [f"{number}.png,{','.join(row.split())}" for number, row in enumerate(rows)]
    return write_file(folder / "list.csv", "\n".join(["path,label,split,task", *lines]))


RECURRING = ["owl train 1", "owl test 1", "fox train 1", "fox test 1", "owl train 2", "cat train 2", "cat test 2"]


def test_a_manifest_may_put_a_class_in_several_tasks(tmp_path):
    scenario = scenario_of(manifest(tmp_path, [*RECURRING, "fox train 3"]), tasks="auto")
    assert names(scenario) == [["fox", "owl"], ["owl", "cat"], ["fox"]]
    assert [task.classes for task in scenario.tasks] == [range(2), range(3), range(3)]
    assert (sizes(scenario, "train"), sizes(scenario, "test")) == ([2, 2, 1], [2, 1, 0])
    assert places(scenario, scenario.tasks[2].rows["train"]) == [f"{tmp_path}/7.png"]


def test_a_manifests_tasks_are_the_phases_of_its_stream(tmp_path):
    scenario = scenario_of(manifest(tmp_path, RECURRING), scenario="stream", tasks=2)
    assert [set(task) for task in names(scenario)] == [{"fox", "owl"}, {"owl", "cat"}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("cat test 1", "task '1' of .* tests the class 'cat', which only a later task teaches"),
        ("cat test 3", "task '3' of .* has no train image"),
        ("elk train 2", "Class 'elk' of .* has no test image"),
    ],
)
def test_a_manifest_that_leaves_a_task_or_class_empty_is_refused(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        scenario_of(manifest(tmp_path, [*RECURRING, row]), tasks="auto")


@pytest.mark.parametrize("cell", ["NA", "NaN", "n/a", "inf", "-1", "l"])
def test_a_wrong_cell_does_not_become_a_task(tmp_path, cell):
    rows = [row.replace(" 2", " 0") for row in RECURRING]
    with pytest.raises(InputError, match=f"the task '{cell}' is unlike the others"):
        scenario_of(manifest(tmp_path, [*rows, f"fox train {cell}"]), tasks="auto")


def test_tasks_in_which_classes_recur_may_be_words_but_not_missing(tmp_path):
    rows = [row.replace(" 1", " april").replace(" 2", " may") for row in RECURRING]
    assert [task.name for task in scenario_of(manifest(tmp_path, rows), tasks="auto").tasks] == ["april", "may"]
    for cell in ("NA", "3"):
        with pytest.raises(InputError, match=f"the task '{cell}' is unlike the others"):
            scenario_of(manifest(tmp_path, [*rows, f"fox train {cell}"]), tasks="auto")


@pytest.fixture
def sources(tmp_path):
    """One with a test split, and one without."""
    write_images(tmp_path / "pets", [f"{split}/{name}" for split in ("train", "test") for name in ("cat", "dog")], 3)
    write_images(tmp_path / "wild", ["cat", "elk", "fox", "owl"], 5)
    return [str(tmp_path / "pets"), str(tmp_path / "wild")]


def joined(sources, **settings):
    return load_scenario(DataSettings(**{"tasks": "auto", "class_order": "sorted"} | settings, source=sources), 0)


def test_each_source_is_a_task_with_the_images_that_it_has_alone(sources):
    scenario = joined(sources)
    assert names(scenario) == [["cat (pets)", "dog"], ["cat (wild)", "elk", "fox", "owl"]]
    assert scenario.class_texts == ["cat", "dog", "cat", "elk", "fox", "owl"]
    assert (sizes(scenario, "train"), sizes(scenario, "test")) == ([6, 16], [6, 4])
    for task, source in zip(scenario.tasks, sources, strict=True):
        alone = scenario_of(source)
        for split, rows in task.rows.items():
            own = alone.tasks[0].rows[split]
            assert places(scenario, rows) == places(alone, own)
            assert (image_digests(scenario.table, rows) == image_digests(alone.table, own)).all()
    assert contents(scenario)[1]["test"][-1] == contents(scenario_of(sources[1]))[0]["test"][-1]


def test_no_task_spans_two_sources(sources):
    assert names(joined(sources[::-1], tasks=3)) == [["cat (wild)", "elk"], ["fox", "owl"], ["cat (pets)", "dog"]]
    assert names(joined(sources, classes=2)) == [["cat (pets)", "dog"], ["cat (wild)", "elk"]]
    with pytest.raises(InputError, match="gives pets 3 tasks for only 2 classes"):
        joined(sources, tasks=5)


def test_a_merged_class_recurs_with_each_sources_own_images(sources):
    scenario = joined(sources, merge_classes=True)
    assert names(scenario) == [["cat", "dog"], ["cat", "elk", "fox", "owl"]]
    for task, source in zip(scenario.tasks, sources, strict=True):
        assert all(place.startswith(source) for rows in task.rows.values() for place in places(scenario, rows))
    assert sizes(joined(sources, merge_classes=True, tasks=1), "train") == [22]


@pytest.mark.parametrize("tasks", ["auto", 1])
def test_merging_leaves_each_sources_split_as_it_is(sources, tasks):
    scenario = joined(sources, merge_classes=True, tasks=tasks, train_per_class=3)
    for split in ("train", "test"):
        alone = [scenario_of(source, train_per_class=3) for source in sources]
        expected = {place for own in alone for place in places(own, own.tasks[0].rows[split])}
        assert {place for task in scenario.tasks for place in places(scenario, task.rows[split])} == expected


def test_a_long_tail_counts_a_class_over_all_its_tasks(sources):
    assert counts(joined(sources, merge_classes=True, long_tail=0.3)) == [7, 3, 3, 2, 2]


def test_names_that_differ_only_in_case_are_not_half_merged(sources, tmp_path):
    write_images(tmp_path / "wild", ["Dog"])
    with pytest.raises(InputError, match="'dog' and 'Dog', which differ only in letter case"):
        joined(sources, merge_classes=True)


def test_a_test_image_in_another_task_does_not_make_its_class_recur(tmp_path):
    with pytest.raises(InputError, match="puts class 'owl' in the tasks '1' and '2'"):
        scenario_of(manifest(tmp_path, [row.replace("owl train 2", "owl test 2") for row in RECURRING]), tasks="auto")


def test_sources_are_read_from_a_command_and_from_a_file(sources, tmp_path, monkeypatch):
    recipe = write_file(tmp_path / "mine.yaml", "extends: graft/custom\ndata:\n  source:\n    - pets\n    - wild\n")
    assert load_config(recipe).data.source == sources
    monkeypatch.chdir(tmp_path)
    assert load_config("graft/custom", ["data.source=[pets, wild]"]).data.source == sources
    assert load_config("graft/custom", {"data.source": (tmp_path / "pets", "digits")}).data.source == [
        sources[0],
        "digits",
    ]
    assert load_config("graft/custom", ["data.source=[pets]"]).data.source == sources[0]
    with pytest.raises(InputError, match=r"stands twice in data\.source"):
        load_config("graft/custom", ["data.source=[pets, ./pets/]"])


def test_the_fingerprint_follows_each_source_and_not_its_place(sources, tmp_path):
    before = joined(sources).table.fingerprint
    (tmp_path / "moved").mkdir()
    moved = [str((tmp_path / "pets").rename(tmp_path / "moved/animals")), sources[1]]
    assert joined(moved).table.fingerprint != before  # a class has another name
    moved[0] = str((tmp_path / "moved/animals").rename(tmp_path / "moved/pets"))
    assert joined(moved).table.fingerprint == before
    write_file(tmp_path / "wild/elk/0.png", png("another"))
    assert joined(moved).table.fingerprint != before
