"""Hugging Face's imagefolder layout, where a metadata file holds the labels."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cl_core.errors import InputError
from tests.image_files import contents, places, scenario_of, sizes, write_file, write_images

PETS = ["cat", "dog"]


def write_metadata(path, rows):
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.endswith(".jsonl"):
        write_file(path, "".join(json.dumps(row) + "\n" for row in rows))
    else:
        lines = [rows[0], *(["" if value is None else str(value) for value in row.values()] for row in rows)]
        write_file(path, "".join(",".join(line) + "\n" for line in lines))


def alternating(paths):
    """Images with even numbers are cats."""
    return [{"file_name": path, "label": PETS[int(path[-5]) % 2]} for path in paths]


def labels_by_place(scenario, split):
    rows = scenario.tasks[0].rows[split]
    names = [place.partition("/data/")[2] for place in places(scenario, rows)]
    return {name: scenario.class_names[label] for name, label in zip(names, scenario.labels[rows], strict=True)}


def as_labels(rows):
    return {row["file_name"]: row["label"] for row in rows}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
@pytest.mark.parametrize("folders", [["upload_1", "upload_2", "upload_3"], ["."], ["images"]])
def test_the_metadata_gives_the_classes_wherever_the_images_lie(name, folders):
    rows = alternating([path.removeprefix("./") for path in write_images("data", folders, 4)])
    write_metadata(f"data/{name}", rows)
    scenario = scenario_of("data")
    assert labels_by_place(scenario, "train") | labels_by_place(scenario, "test") == as_labels(rows)
    assert (scenario.table.layout, scenario.table.notes) == (f"{name} with path, label", [])


@pytest.mark.parametrize("per_split", [True, False])
@pytest.mark.parametrize("splits", [("train", "test"), ("set/training_set", "set/test_set")])
def test_the_folders_give_the_splits(splits, per_split):
    train, test = (alternating(write_images("data", [f"{split}/images"], 4)) for split in splits)
    for split in splits if per_split else ():
        write_metadata(f"data/{split}/metadata.jsonl", alternating([f"images/{n}.png" for n in range(4)]))
    if not per_split:
        write_metadata("data/metadata.csv", train + test)
    scenario = scenario_of("data")
    assert [labels_by_place(scenario, split) for split in ("train", "test")] == [as_labels(train), as_labels(test)]


def test_a_json_lines_file_is_a_manifest_too():
    write_metadata("data/metadata.jsonl", alternating(write_images("data", ["a", "b"], 4)))
    assert contents(scenario_of("data/metadata.jsonl")) == contents(scenario_of("data"))


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_unlisted_and_unlabelled_images_are_named(name):
    rows = alternating(write_images("data", ["images"], 6))
    write_metadata(f"data/{name}", [*rows[:4], rows[4] | {"label": None}])
    scenario = scenario_of("data")
    assert sizes(scenario, "train") == sizes(scenario, "test") == [2]
    unlisted, unlabelled = scenario.table.notes
    assert "no metadata file lists: images/5.png" in unlisted and unlabelled.endswith("images/4.png.")


@pytest.mark.parametrize(
    ("row", "note"),
    [
        (lambda path: {"label": path[:3]}, None),
        (lambda path: {"label": PETS.index(path[:3])}, None),
        (lambda path: {"label": path[:3] + "s"}, "metadata.csv does, though it names the classes differently"),
        (lambda path: {"text": "a caption"}, "metadata.csv has no header row with the columns path and label"),
    ],
)
def test_class_folders_keep_their_fingerprint_beside_metadata_that_does_not_contradict_them(row, note):
    paths = write_images("data", PETS)
    before = scenario_of("data").table
    write_metadata("data/metadata.csv", [{"file_name": path} | row(path) for path in paths])
    table = scenario_of("data").table
    assert (table.fingerprint, table.class_names) == (before.fingerprint, PETS)
    assert [note in text for text in table.notes] == ([True] if note else [])


def test_the_settings_choose_between_folders_and_columns():
    paths = write_images("data", ["x", "y"], 4)
    write_metadata("data/metadata.csv", [row | {"breed": f"{row['file_name'][0]}s"} for row in alternating(paths)])
    assert scenario_of("data", folders="class").class_names == ["x", "y"]
    assert scenario_of("data", label_column="breed").class_names == ["xs", "ys"]
    with pytest.raises(InputError, match=r"metadata.csv has no header row with the columns path and colour"):
        scenario_of("data", label_column="colour")


def test_another_table_that_contradicts_the_folders_is_named():
    write_metadata("data/labels.csv", alternating(write_images("data", ["x", "y"], 4)))
    (note,) = scenario_of("data").table.notes
    assert "labels.csv and the folders differ" in note


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.jsonl", '{"file_name": "test/0.png", "label": "dog"}', "metadata.jsonl and .* both list test/0.png"),
        ("metadata.jsonl", '\n{"file_name": "test/0.png",', "Line 2 of .*metadata.jsonl is not a JSON object"),
        ("metadata.jsonl", '{"file_name": "test/0.png", "label": [1, 2]}', "Line 1 of .* several values for label"),
        ("metadata.csv", "file_name,label,split\ntrain/0.png,a,train\ntest/0.png,a,train", "folder contradicts"),
        ("metadata.csv", "file_name,label\ntrain/0.png,a\ntest/0.png,a\n0.png,a", "0.png, which is in no split"),
    ],
)
def test_ambiguous_metadata_is_refused_by_name(name, content, message):
    write_metadata("data/metadata.csv", alternating(write_images("data", ["train", "test"], 2)))
    write_file(Path("data", name), content)
    with pytest.raises(InputError, match=message):
        scenario_of("data")
