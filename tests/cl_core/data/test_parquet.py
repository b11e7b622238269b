import hashlib
import pickle
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from cl_core.errors import InputError
from tests.image_files import contents, places, png, scenario_of, sizes, write_file, write_images, write_shard


@pytest.mark.parametrize("pattern", ["data/{}-0000{}-of-00002.parquet", "default/{}/000{}.parquet"])
@pytest.mark.parametrize("embedded", [True, False])
def test_shards_give_the_same_as_the_folders_that_they_were_made_from(pattern, embedded):
    for split in ("train", "test"):
        paths = write_images("folders", [f"{split}/007", f"{split}/no"], 3)
        for number, part in enumerate([paths[::2], paths[1::2]]):
            files = [Path("folders", path).absolute() for path in part]
            cells = [{"bytes": file.read_bytes() if embedded else None, "path": str(file)} for file in files]
            shard = "hub/" + pattern.format(split, number)
            images = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
            write_shard(shard, [int("/no/" in path) for path in part], ["007", "no"], image="other", img=images)
    assert contents(scenario_of("hub")) == contents(scenario_of("folders"))


def test_class_names_and_their_order_come_from_each_shard_s_metadata():
    write_shard("hub/train.parquet", [0, 0, 2], ["zebra", "unused", "ant"])
    write_shard("hub/validation.parquet", [0, 1], ["ant", "zebra"])
    write_shard("hub/test.parquet", [-1, -1], ["zebra", "unused", "ant"])
    scenario = scenario_of("hub")
    assert scenario.class_names == ["zebra", "ant"]
    assert contents(scenario)[0]["test"][0] == ("zebra", scenario.table.images.open(6).tobytes())
    assert "2 images" in scenario.table.notes[0] and "unused" in scenario.table.notes[1]


def test_cifar_s_columns_are_found_and_a_lone_file_is_cut():
    write_shard("c.parquet", [2, 10] * 5, image="img", label="fine_label", coarse_label=["a"] * 5 + ["b"] * 5)
    assert (scenario_of("c.parquet").class_names, sizes(scenario_of("c.parquet"), "test")) == (["2", "10"], [2])
    assert scenario_of("c.parquet", label_column="coarse_label").class_names == ["a", "b"]


def test_a_split_column_beats_the_name_of_a_lone_table_and_must_agree_with_any_other():
    splits = ["train"] * 2 + ["test"] * 4
    write_shard("hub/train-00000-of-00001.parquet", ["a", "b"] * 3, split=splits)
    (task,) = scenario_of("hub").tasks
    assert (len(task.rows["train"]), len(task.rows["test"])) == (2, 4)
    write_shard("hub/test.parquet", ["a", "b"] * 3, split=splits)
    with pytest.raises(InputError, match="split column disagree"):
        scenario_of("hub")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([0, 0, 1, 1, -1, -1], ["0", "1"]),
        ([0.0, 0.0, 1.0, 1.0, float("nan"), float("nan")], ["0.0", "1.0"]),
        (["a", "a", "b", "b", "#N/A", " "], ["a", "b"]),
    ],
)
def test_missing_labels_are_no_class(labels, classes):
    write_shard("c.parquet", labels)
    scenario = scenario_of("c.parquet")
    assert scenario.class_names == classes and "2 images without a label: row 5 of" in scenario.table.notes[-1]
    # Runs that took them for a class have the file's checksum as their fingerprint, and must not resume.
    assert scenario.table.fingerprint != hashlib.sha256(Path("c.parquet").read_bytes()).hexdigest()


@pytest.mark.parametrize("labels", [[-1, 1], [-2, -1, 0]])
def test_negative_labels_that_are_meant_stay_classes(labels):
    write_shard("c.parquet", labels * 2)
    assert sorted(map(int, scenario_of("c.parquet").class_names)) == labels


def test_a_shard_of_floats_has_the_classes_of_a_shard_of_integers():
    write_shard("hub/train.parquet", [0, 1])
    write_shard("hub/test.parquet", [0.0, 1.0])
    assert scenario_of("hub").class_names == ["0", "1"]


def test_labels_that_share_a_name_stay_apart():
    write_shard("c.parquet", [0, 1, 2, 3, 4] * 2, ["crane", "Cardigan", "owl", "cardigan", "crane", "owl"])
    scenario = scenario_of("c.parquet")
    assert scenario.class_names == ["crane (0)", "Cardigan (1)", "owl", "cardigan (3)", "crane (4)"]
    assert scenario.class_texts == ["crane", "Cardigan", "owl", "cardigan", "crane"]
    assert scenario.labels.tolist() == [0, 1, 2, 3, 4] * 2 and "several labels one name" in scenario.table.notes[0]


def test_a_part_of_a_sharded_set_does_not_pass_for_the_whole():
    for number in (0, 2):
        write_shard(f"hub/train-0000{number}-of-00003-5f2c.parquet", [0, 1] * 2)
    with pytest.raises(InputError, match=r"train-00000-of-00003-5f2c.parquet is one of 3 shards, but .* only 2"):
        scenario_of("hub")
    assert "one of 3 shards" in scenario_of("hub/train-00000-of-00003-5f2c.parquet").table.notes[0]
    write_shard("hub/train-00001-of-00003-77aa.parquet", [0, 1] * 2)
    assert len(scenario_of("hub").labels) == 12
    write_shard("hub/train-00000-of-00001.parquet", [0, 1] * 2)
    with pytest.raises(InputError, match="shards of different versions"):
        scenario_of("hub")


@pytest.mark.parametrize("pattern", ["hub/{}set.parquet", "hub/{}ing_set/0.parquet"])
def test_split_phrases_in_names_are_splits(pattern):
    write_shard(pattern.format("train"), [0, 1] * 4)
    write_shard(pattern.format("test"), [0, 1] * 3)
    scenario = scenario_of("hub")
    assert [pattern.format("test") in place for place in places(scenario, scenario.tasks[0].rows["test"])] == [True] * 6


def test_other_columns_and_files_are_accounted_for():
    write_shard("hub/all.parquet", [0, 1] * 2, subset=["train", "train", "test", "test"])
    write_file("hub/README.md", "")
    table = scenario_of("hub").table
    assert table.passed_over == {"columns that are not read": ["subset"], "not images": ["README.md"]}
    assert "the column 'subset'" in table.notes[0]


def test_loader_processes_are_sent_no_pixels():
    write_shard("c.parquet", [0, 1] * 100)
    assert len(pickle.dumps(scenario_of("c.parquet").table.images)) < 200 * len(png("a")) / 10


def test_the_fingerprint_follows_the_contents_and_not_the_place():
    write_shard("a/train.parquet", [0, 0, 1, 1])
    shutil.copytree("a", "b")
    assert scenario_of("a").table.fingerprint == scenario_of("b").table.fingerprint
    write_shard("a/train.parquet", [0, 1, 0, 1])
    assert scenario_of("a").table.fingerprint != scenario_of("b").table.fingerprint


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: write_file("hub/train.parquet", "version 1"), "train.parquet cannot be read as Parquet"),
        (lambda: write_shard("hub/train.parquet", [0], label="kind"), "no label column.*image, kind"),
        (lambda: write_shard("hub/train.parquet", ["a", "nan"]), "Row 2 of .* marks a missing value"),
        (lambda: write_shard("hub/train.parquet", ["a", "b", "a|b"]), "Row 3 of .* several labels"),
        (lambda: write_shard("hub/train.parquet", [3], ["a"]), "holds 3, but its metadata names only 1"),
        (lambda: write_shard("hub/train.parquet", [[0, 1]]), "one text or number for each image"),
        (lambda: [write_shard(f"hub/{part}/train.parquet", [0]) for part in "ab"], "may be different data sets"),
        (lambda: [write_shard(f"hub/{part}.parquet", [0]) for part in ("train", "x")], "belongs to no split"),
        (lambda: write_shard("hub/t.parquet", [0, 0], image="x", img=[png("a"), b"?"]), "row 2 of .*t.parquet: it is"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(write, message):
    write()
    with pytest.raises(InputError, match=message):
        scenario_of("hub")
