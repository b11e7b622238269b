"""Label files as data sets ship them: a list for each split, ids for paths, and a column for each class."""

from pathlib import Path

import pytest

from cl_core.errors import InputError
from tests.image_files import places, png, scenario_of, write_file

NAMES = ["ant", "bee", "cod"]
NUMBERS = {"train": range(6), "test": range(6, 9)}


def write_split(table, image, row, header=None):
    """A table for each split. The patterns take the split, the image's number, and its class's name and number."""
    expected = {}
    for split, numbers in NUMBERS.items():
        values = [{"split": split, "n": n, "name": NAMES[n % 3], "k": n % 3} for n in numbers]
        for value in values:
            value["hot"] = ", ".join(str(int(name == value["name"])) for name in NAMES)
            write_file(f"data/{image.format(**value)}", png(str(value["n"])))
        lines = [*filter(None, [header]), *(row.format(**value) for value in values)]
        write_file(f"data/{table.format(split=split)}", "\n".join(lines) + "\n")
        expected[split] = {image.format(**value): value["k"] for value in values}
    return expected


def read(scenario):
    return {
        split: {
            place.partition("/data/")[2]: label
            for place, label in zip(places(scenario, rows), scenario.labels[rows], strict=True)
        }
        for split, rows in scenario.tasks[0].rows.items()
    }


@pytest.mark.parametrize("source", ["data", "data/train.txt"])
@pytest.mark.parametrize(
    ("image", "row", "classes"),
    [
        ("images/{n}.jpg", "images/{n}.jpg {k}", "012"),
        ("images/my photo {n}.JPG", "my photo {n}.JPG\t{k}", "012"),
        ("images/my photo {n}.jpg", "images/my photo {n}.jpg  {name} queen", [f"{name} queen" for name in NAMES]),
        ("{split}/{n}.jpg", "{n} {k} 1 1", "012"),
        ("{split}/images/{n}.jpg", "{k},{split}/images/{n}.jpg", "012"),
        ("images/{n}.jpg", "images/{n}.jpg, {hot}", "012"),
        ("{split}/Animals/{name}/{n}.jpg", "{split}/Animals/{name}/{n}.jpg, {k}, 0", NAMES),
        ("images/{name}/{n}.jpg", "{name}/{n}", NAMES),
    ],
)
def test_lists_without_a_header_give_the_labels_and_the_split(source, image, row, classes):
    expected = write_split("{split}.txt", image, row)
    scenario = scenario_of(source)
    assert (read(scenario), scenario.class_names, scenario.table.notes) == (expected, list(classes), [])


def test_a_test_list_is_read_alone_and_a_column_is_chosen_by_its_number():
    write_split("meta/{split}.txt", "images/{n}.jpg", "{n} {k} 7")
    write_file("data/meta/test.txt", "6 0 7\n7 0 7")
    assert len(scenario_of("data/meta/test.txt").labels) == 2
    assert scenario_of("data", label_column="3").class_names == ["7"]


def test_a_list_that_joins_two_others_is_passed_over():
    expected = write_split("{split}.txt", "images/{n}.jpg", "images/{n}.jpg {k}")
    write_file("data/trainval.txt", "images/0.jpg 0")
    assert read(scenario_of("data")) == expected


def test_stated_folders_are_read_without_the_lists():
    write_split("{split}.txt", "{name}/{n}.jpg", "{name}/{n}.jpg {k}")
    assert scenario_of("data", folders="class").table.layout == "folders class"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("images/6.jpg 0 1", "Line 2 of .*test.txt has 3 values, and line 1 has 2"),
        ("images/6.jpg", "Line 2 of .*test.txt has 1 value"),
        ("images/6.jpg nan", "Line 2 of .*test.txt has the label 'nan'"),
        ("images/0.jpg 0", "test.txt and train.txt both list images/0.jpg"),
    ],
)
def test_a_wrong_line_of_a_list_is_refused(line, message):
    write_split("{split}.txt", "images/{n}.jpg", "images/{n}.jpg {k}")
    write_file("data/test.txt", f"images/7.jpg 1\n{line}")
    with pytest.raises(InputError, match=message):
        scenario_of("data")


@pytest.mark.parametrize(
    ("table", "image", "row", "header"),
    [
        ("{split}/_classes.csv", "{split}/{n}.jpg", "{n}.jpg, {hot}", "filename, ant, bee, cod"),
        ("{split}/labels.csv", "{split}/images/{n}.jpg", "{n},{hot},0,ok", "image,ant,bee,target,Unlabeled,note"),
        ("{split}_labels.csv", "images/{n}.jpg", "{n},{hot}", "image_id,ant,bee,cod"),
        ("{split}.csv", "{split}_images/{n}.png", "{n},{name}", "id,label"),
        ("{split}.csv", "images/{n}.png", "{n}.0,{name}", "id,label"),
    ],
)
def test_a_table_for_each_split_is_read_with_ids_or_a_column_for_each_class(table, image, row, header):
    expected = write_split(table, image, row, header)
    scenario = scenario_of("data")
    assert (read(scenario), scenario.class_names[:2], scenario.table.notes) == (expected, NAMES[:2], [])


@pytest.mark.parametrize("table", ["{split}/_classes.csv", "{split}/labels.csv"])
@pytest.mark.parametrize("rows", ["6.jpg,1,0,0\n7.jpg,0,1,0\n8.jpg,0,1,1", "\n\n8.jpg,0,1,1"])
def test_a_row_with_two_ones_is_refused(table, rows):
    write_split(table, "{split}/{n}.jpg", "{n}.jpg,{hot}", "filename,ant,bee,cod")
    write_file("data/" + table.format(split="test"), f"filename,ant,bee,cod\n{rows}")
    with pytest.raises(InputError, match=r"Line 4 of .*test/.* has several labels, 'bee' and 'cod'"):
        scenario_of("data")


@pytest.mark.parametrize("cell", ["nan", "#N/A", "1?", "2"])
def test_a_stray_cell_is_refused_and_does_not_make_its_class_vanish(cell):
    write_split("{split}/_classes.csv", "{split}/{n}.jpg", "{n}.jpg,{hot}", "filename,ant,bee,cod")
    table = Path("data/train/_classes.csv")
    table.write_text(table.read_text().replace("3.jpg,1", f"3.jpg,{cell}"))
    with pytest.raises(InputError, match=r"Line 5 of .* in the column 'ant'. Write 0 or 1"):
        scenario_of("data")


def test_tags_beside_class_folders_are_not_taken_for_classes():
    write_split("{split}.md", "{name}/{n}.jpg", "")
    write_file("data/metadata.csv", "file_name,night,blurry\nant/0.jpg,1,1\nbee/1.jpg,0,0\ncod/2.jpg,0,1")
    assert scenario_of("data").class_names == NAMES


def competition(table, others, folders=("train",)):
    """Six labelled ids, and `others` images without labels whose ids start anew."""
    for path in [f"{folder}/{n}.jpg" for folder in folders for n in range(6)] + [
        f"test/{n}.jpg" for n in range(others)
    ]:
        write_file(f"data/{path}", png(path))
    return write_file(f"data/{table}", "id,breed\n" + "".join(f"{n},{NAMES[n % 3]}\n" for n in range(6)))


@pytest.mark.parametrize(("table", "others"), [("labels.csv", 2), ("labels.csv", 9), ("trainLabels.csv", 6)])
def test_ids_that_recur_in_the_test_folder_are_those_of_the_training_images(table, others):
    scenario = scenario_of(competition(table, others), label_column="breed")
    assert read(scenario)["train"] | read(scenario)["test"] == {f"train/{n}.jpg": n % 3 for n in range(6)}


def test_a_missing_image_is_not_replaced_by_its_namesake():
    table = competition("train.csv", 9)
    (table.parent / "train/4.jpg").unlink()
    with pytest.raises(InputError, match="4: it does not exist"):
        scenario_of(table, label_column="breed")


def test_an_id_that_fits_two_files_is_refused():
    with pytest.raises(InputError, match=r"lists 0, which may be images/0.jpg or masks/0.jpg"):
        scenario_of(competition("labels.csv", 0, ["images", "masks"]), label_column="breed")


def test_a_test_table_without_labels_is_left_out():
    competition("train.csv", 2)
    write_file("data/test.csv", "id\n0\n1")
    table = scenario_of("data", label_column="breed").table
    assert len(table.labels) == 6 and "test.csv, which gives no labels" in table.notes[0]
