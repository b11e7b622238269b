import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from cl_core.data.findings import find_duplicates
from cl_core.data.schedule import class_order
from cl_core.data.settings import DataSettings
from cl_core.errors import InputError
from tests.image_files import contents, places, png, scenario_of, sizes, task_classes, write_file, write_images
from tests.shared_data import shared


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    write_images(folder := tmp_path_factory.mktemp("seven"), "abcdefg")
    return folder


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    write_images(folder := tmp_path_factory.mktemp("sessions"), [f"s{n}/{c}" for n in (1, 2, 11) for c in "ab"])
    return folder


def domains_of(scenario, split):
    column = scenario.table.domains
    return [sorted({column.names[code] for code in column.codes[task.rows[split]]}) for task in scenario.tasks]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"tasks": 3}, "abc de fg"),
        ({"tasks": "auto"}, "abc de fg"),
        ({"tasks": 7}, "a b c d e f g"),
        ({"tasks": 2, "classes": 4}, "ab cd"),
        ({"tasks": 2, "first_task": 5}, "abcde fg"),
        ({"tasks": "auto", "first_task": 3}, "abc de fg"),
        ({"task_sizes": [1, 4, 2]}, "a bcde fg"),
        ({"task_classes": [["g", "a"], ["c", "d", "b"]]}, "ga cdb"),
    ],
)
def test_classes_are_divided_as_asked_and_numbered_by_arrival(seven, settings, expected):
    scenario = scenario_of(seven, **settings)
    assert task_classes(scenario) == [list(task) for task in expected.split()]
    for task in scenario.tasks:
        for rows in task.rows.values():
            assert set(scenario.labels[rows]) == set(task.classes)
            folders = [place.split("/")[-2] for place in places(scenario, rows)]
            assert folders == [scenario.class_names[label] for label in scenario.labels[rows]]


def test_the_shuffled_order_is_cpg_s(seven):
    order = list("abcdefg")
    np.random.Generator(np.random.PCG64(2024)).shuffle(order)
    assert scenario_of(seven, seed=2024, class_order="shuffled").class_names == order
    assert scenario_of(seven, seed=1, class_order="shuffled", class_order_seed=2024).class_names == order
    zero = scenario_of(seven, seed=0, class_order="shuffled").class_names
    assert scenario_of(seven, seed=2024, class_order="shuffled", class_order_seed=0).class_names == zero != order


def test_pilot_s_order_is_the_published_one_whatever_the_seed():
    def order(seed, **settings):
        hundred = SimpleNamespace(class_names=range(100), sources=None)
        return class_order(hundred, DataSettings(class_order="pilot", **settings), seed)

    assert order(1)[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76] and order(1) == order(2)
    assert order(1, class_order_seed=0) == np.random.RandomState(0).permutation(100).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": 12}, "data.tasks is 12, but only 7 classes .* Use 7 or fewer"),
        ({"classes": 8}, "data.classes is 8, but .* only 7 classes"),
        ({"tasks": 3, "first_task": 6}, "data.first_task is 6 and 2 tasks must follow"),
        ({"tasks": 1, "first_task": 6}, "would be ignored"),
        ({"task_sizes": [3, 3]}, "adds up to 6, but 7 classes"),
        ({"task_classes": [["a", "B"]]}, "names 'B'.* Did you mean 'b'"),
        ({"scenario": "domains"}, "data.scenario needs domains"),
        ({"train_per_class": 1, "validation": 0.5}, "no validation image: it takes two different images"),
    ],
)
def test_impossible_tasks_are_refused_with_the_reason(seven, settings, message):
    with pytest.raises(InputError, match=message):
        scenario_of(seven, **settings)


def test_the_cut_is_stratified_and_follows_only_its_own_seed():
    write_images("data", ["big"], 40)
    write_images("data", ["small"], 10)
    scenario = scenario_of("data", validation=0.25)
    rows = scenario.tasks[0].rows
    counts = {split: Counter(scenario.labels[members].tolist()) for split, members in rows.items()}
    assert counts == {"train": {0: 24, 1: 6}, "validation": {0: 8, 1: 2}, "test": {0: 8, 1: 2}}
    assert sorted(np.concatenate(list(rows.values()))) == list(range(50))
    assert scenario_of("data", seed=1).tasks[0].rows["test"].tolist() == rows["test"].tolist()
    assert scenario_of("data", split_seed=1).tasks[0].rows["test"].tolist() != rows["test"].tolist()


def test_a_test_share_is_refused_where_the_source_has_its_own_split():
    write_images("data", ["train/a", "test/a"])
    with pytest.raises(InputError, match=r"data.test_share would be ignored"):
        scenario_of("data", test_share=0.5)


@pytest.mark.parametrize("seed", range(5))
def test_a_cut_keeps_duplicates_on_one_side_even_across_classes(seed):
    for path in write_images("data", ["a", "b"], 10):
        write_file(f"data/{path[0]}/copy {path[2:]}", png(path) + b"other bytes, the same pixels")
    shutil.copytree("data/a", "data/c")
    scenario = scenario_of("data", seed=seed, split_seed=seed, validation=0.25)
    images = [{pixels for _, pixels in split} for split in contents(scenario)[0].values()]
    assert sum(map(len, images)) == len(set.union(*images)) == 20
    assert (sizes(scenario, "test"), sizes(scenario, "validation")) == ([12], [12])
    assert Counter(len(group.classes) for group in find_duplicates(scenario)) == {1: 10, 2: 10}


def test_domains_arrive_one_a_task_with_the_same_classes(sessions):
    scenario = scenario_of(sessions, scenario="domains", tasks="auto", validation=0.25)
    assert [(task.name, task.classes) for task in scenario.tasks] == [(name, range(2)) for name in ("s1", "s2", "s11")]
    for split, size in {"train": 6, "validation": 2, "test": 2}.items():
        assert (domains_of(scenario, split), sizes(scenario, split)) == ([["s1"], ["s2"], ["s11"]], [size] * 3)
    (joint,) = scenario_of(sessions, scenario="domains", tasks=1).tasks
    assert set(joint.rows["test"]) == {row for task in scenario.tasks for row in task.rows["test"]}


def test_held_out_domains_are_one_shared_test_set(sessions):
    scenario = scenario_of(sessions, scenario="domains", tasks=2, domains=["s11", "s1"], test_domains=["s2"])
    assert (domains_of(scenario, "train"), sizes(scenario, "train")) == ([["s11"], ["s1"]], [10, 10])
    assert (domains_of(scenario, "test"), sizes(scenario, "test")) == ([["s2"], ["s2"]], [10, 10])
    assert scenario.tasks[0].rows["test"] is scenario.tasks[1].rows["test"]


def test_classes_can_be_tested_on_a_held_out_domain_too(sessions):
    scenario = scenario_of(sessions, tasks=2, test_domains=["s11"])
    assert (domains_of(scenario, "train"), domains_of(scenario, "test")) == ([["s1", "s2"]] * 2, [["s11"]] * 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": 3}, "data.tasks is 3, but only 2 domains"),
        ({"tasks": 2}, "Class 'b' .* no train image in the domain 'y'"),
        ({"test_domains": ["z"]}, "names 'z'.* It has x, y"),
        ({"test_domains": ["x", "y"]}, "Leave one to train on"),
    ],
)
def test_impossible_domains_are_refused_with_the_reason(settings, message):
    write_images("data", ["x/a", "x/b", "x/c", "y/a", "y/c"], 2)
    with pytest.raises(InputError, match=message):
        scenario_of("data", scenario="domains", **settings)


def test_pacs_is_read_as_it_lies():
    scenario = scenario_of(shared("pacs-sample"), scenario="domains", tasks="auto")
    assert [task.name for task in scenario.tasks] == ["art_painting", "cartoon", "photo", "sketch"]
    assert (sizes(scenario, "train"), sizes(scenario, "test")) == ([280] * 4, [140] * 4)


def test_duplicates_that_a_cut_does_not_part_leave_it_as_it_was():
    write_images("data", ["a", "b"], 10)
    before = scenario_of("data")
    first, *_, last = places(before, before.tasks[0].rows["train"])
    shutil.copy(first, last)
    after = scenario_of("data")
    assert len(find_duplicates(after)) == 1
    assert after.tasks[0].rows["test"].tolist() == before.tasks[0].rows["test"].tolist()
