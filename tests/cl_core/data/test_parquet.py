import json
import pickle
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cl_core.errors import InputError
from tests.image_files import contents, png, scenario_of, sizes, write_file, write_images


def write_shard(path, labels, names=None, image="image", label="label", **columns):
    images = [{"bytes": png(f"{path}{row}"), "path": None} for row in range(len(labels))]
    features = {"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({image: images, label: labels} | columns, metadata=metadata), path, row_group_size=2)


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
