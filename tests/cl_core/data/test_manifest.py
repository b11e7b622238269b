from pathlib import Path

import pytest

from cl_core.errors import InputError
from tests.image_files import contents, scenario_of, task_classes, write_file, write_images

CLASSES = ["007", "NA", "café", "no"]


@pytest.fixture
def clean():
    paths = write_images("data", [f"{split}/{name}" for split in ("train", "test") for name in CLASSES], 2)
    return "path,label,split\n" + "".join(f"{path},{path.split('/')[1]},{path.split('/')[0]}\n" for path in paths)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


AS_SAVED = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "utf-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title rows": lambda text: "Our images, with labels,,\n,,\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "letter case": lambda text: text.replace("path,label,split", "PATH,Label,Split").replace(",train", ",Train"),
    "letter case in paths": lambda text: text.replace(".png", ".PNG").replace("train/", "TRAIN/"),
    "backslashes": lambda text: text.replace("/", "\\").replace("\ntest", "\n.\\test"),
    "absolute paths": lambda text: text.replace("\nt", f"\n{Path('data').absolute()}/t"),
    "other headings": lambda text: text.replace("path,label", "File Name,class"),
    "val": lambda text: text.replace(",test", ",val"),
    "quotes and spaces": each_line(lambda line: ", ".join(f'"{cell} "' for cell in line.split(","))),
    "other columns": each_line(lambda line: ",".join(["", *reversed(line.split(",")), "note", ""])),
    "other row order": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_manifest_as_people_save_it_gives_the_same_as_the_folders(clean, form):
    scenario, folders = scenario_of(write_file("data/list.CSV", AS_SAVED[form](clean))), scenario_of("data")
    assert scenario.class_names == CLASSES
    assert contents(scenario) == contents(folders) and scenario.table.fingerprint == folders.table.fingerprint


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path,label,split\n", "", "no header row with the columns path and label.*train/007/0.png"),
        ("label,split", "class,category", "'class' and 'category', and either may be the label.*data.label_column"),
        ("label,split", "label,Label", "'label' and 'Label'"),
        ("0.png,NA,train", "0.png,,train", "Line 4 .* has no label"),
        ("0.png,NA,train", "0.png,NA,", "Line 4 .* has no split"),
        ("0.png,NA,train", "0.png,NA,holdout", "Line 4 .* has the split 'holdout'"),
        ("0.png,NA,train", "0.png,N,A,train", "Line 4 .* more cells than the header"),
        ("0.png,NA,train", '0.png,"NA,train', "Line 4 .* Check its quotes"),
        ("0.png,NA,train", "0.png,na,train", "'NA' and 'na', which differ only in letter case"),
        (",NA,", ",\x1b[32mNA,", "is not printable"),
        ("\nt", "\ndata/t", "None of the images .* start at the manifest's folder"),
        ("train/NA/0.png", "train/NA/9.png", "train/NA/9.png: it does not exist"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_cause(clean, old, new, message):
    with pytest.raises(InputError, match=message):
        scenario_of(write_file("data/list.csv", clean.replace(old, new)))


def test_the_label_column_can_be_chosen(clean):
    manifest = write_file("data/list.csv", clean.replace("split", "part"))
    assert scenario_of(manifest, label_column="part").class_names == ["test", "train"]


def with_tasks(task_of):
    paths = write_images("data", ["x/a", "x/b", "x/c", "y/a", "y/b", "y/c"], 3)
    rows = [f"{path}\t{path[2]}\t{path[0]}\t{task_of(path)}" for path in paths]
    return write_file("data/list.tsv", "\n".join(["path\tlabel\tdomain\ttask", *rows]))


def test_the_task_column_decides_the_tasks():
    manifest = with_tasks(lambda path: "week 10" if path[2] == "a" else "week 9")
    scenario = scenario_of(manifest, tasks="auto")
    assert task_classes(scenario) == [["b", "c"], ["a"]]
    assert [task.name for task in scenario.tasks] == ["week 9", "week 10"]
    assert task_classes(scenario_of(manifest, tasks=1)) == [["a", "b", "c"]]
    with pytest.raises(InputError, match=r"data.tasks is 3, but the task column .* gives 2 tasks"):
        scenario_of(manifest, tasks=3)


def test_task_numbers_are_numbers_however_they_are_written():
    manifest = with_tasks(lambda path: {"a": "1E+01", "b": "2.0", "c": "2"}[path[2]])
    assert task_classes(scenario_of(manifest, tasks="auto")) == [["b", "c"], ["a"]]


def test_tasks_that_share_classes_must_be_domains():
    manifest = with_tasks(lambda path: "2" if path[0] == "x" else "1")
    with pytest.raises(InputError, match=r"class 'a' in the tasks '1' and '2'.*data.scenario=domains"):
        scenario_of(manifest, tasks="auto")
    scenario = scenario_of(manifest, tasks="auto", scenario="domains")
    assert [set(scenario.table.domains.codes[task.rows["train"]]) for task in scenario.tasks] == [{1}, {0}]
