from pathlib import Path

import pytest

from cl_core.data.sources.manifest import images_listed_in
from cl_core.errors import InputError
from orchestration.console.formats import csv_table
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
    "split phrases": lambda text: text.replace(",test", ",Test set").replace(",train", ",training_data"),
    "val": lambda text: text.replace(",test", ",val"),
    "quotes and spaces": each_line(lambda line: ", ".join(f'"{cell} "' for cell in line.split(","))),
    "other columns": each_line(lambda line: ",".join(["", *reversed(line.split(",")), "note", ""])),
    "no header": lambda text: text.partition("\n")[2],
    "no extensions": lambda text: text.replace(".png", ""),
    "spaces": lambda text: text.replace(",", " "),
    "paths from the folder above": lambda text: text.replace("\nt", "\ndata/t"),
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
        ("path,label,split", "what,kind,part", "no header row with the columns path and label.*what,kind"),
        ("label,split", "class,category", "'class' and 'category', and either may be the label.*data.label_column"),
        ("label,split", "label,Label", "'label' and 'Label'"),
        ("0.png,NA,train", "0.png,,train", "Line 4 .* has no label"),
        ("0.png,NA,train", "0.png,NA,", "Line 4 .* has no split"),
        ("0.png,NA,train", "0.png,NA,holdout", "Line 4 .* has the split 'holdout'"),
        ("0.png,NA,train", "0.png,N,A,train", "Line 4 .* more cells than the header"),
        ("0.png,NA,train", '0.png,"NA,train', "Line 4 .* Check its quotes"),
        ("0.png,NA,train", "0.png,na,train", "'NA' and 'na', which differ only in letter case"),
        ("0.png,NA,train", "0.png,#N/A,train", "Line 4 of .*list.csv has the spreadsheet error #N/A as its label"),
        ("0.png,NA,train", "0.png,#BEZUG!,train", "Line 4 .* spreadsheet error"),
        ("0.png,NA,train", "0.png,\u200b,train", "Line 4 .* has no label"),
        ("path,label,split\n", "train/no/0.png,no,train\npath,label,split\n", "Line 1 .* Put the header first"),
        ("split\n", 'split,"note\n', "Line 2 .* check its quotes"),
        (",NA,", ",\x1b[32mNA,", "is not printable"),
        ("\nt", "\nelsewhere/t", "None of the images .* start at the manifest's folder"),
        ("train/NA/0.png", "train/NA/9.png", "train/NA/9.png: it does not exist"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_cause(clean, old, new, message):
    with pytest.raises(InputError, match=message):
        scenario_of(write_file("data/list.csv", clean.replace(old, new)))


def with_notes(clean, notes, first):
    """The manifest with a column that is not read, filled in on some lines."""
    cells = [(line, notes.get(number, "")) for number, line in enumerate(clean.splitlines(), 1)]
    return write_file("data/list.csv", "".join(",".join(pair[:: -1 if first else 1]) + "\n" for pair in cells))


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("notes", [{5: '"big one'}, {5: '"', 6: '"'}, {5: '"big', 9: 'a 3" nail'}])
def test_a_stray_quote_in_an_unread_column_is_refused_and_swallows_no_rows(clean, notes, first):
    with pytest.raises(InputError, match=r"Line 5 of .*list.csv opens a quote"):
        scenario_of(with_notes(clean, notes, first))


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("note", ['"big" one', 'a 3" nail', '"two, long,\nlines, of, text"', '"see\n0.png"'])
def test_quotes_that_lose_no_row_are_accepted(clean, note, first):
    assert contents(scenario_of(with_notes(clean, {5: note}, first))) == contents(scenario_of("data"))


def labelled(labels):
    paths = write_images("data", ["all"], len(labels))
    rows = [f"{path},{label}\n" for path, label in zip(paths, labels, strict=True)]
    return write_file("data/list.csv", "".join(["path,label\n", *rows]))


@pytest.mark.parametrize(
    ("usual", "other"), [("1", "1.0"), ("big cat", "big\u00a0cat"), ("big cat", "big  cat"), ("owl", "owl\u200b")]
)
def test_two_spellings_of_one_label_are_one_class(usual, other):
    mixed = scenario_of(labelled([other, usual, usual, other, "x", "x"]))
    assert mixed.class_names == [usual, "x"] and "list.csv spells one label as" in mixed.table.notes[0]
    assert mixed.table.fingerprint == scenario_of(labelled([usual] * 4 + ["x"] * 2)).table.fingerprint


@pytest.mark.parametrize(("labels", "note"), [(["1.1", "1.10"], "'1.1' and '1.10'"), (["cat", "none"], "label 'none'")])
def test_labels_that_may_be_mistakes_stay_and_are_named(labels, note):
    scenario = scenario_of(labelled(labels * 2))
    assert scenario.class_names == labels and note in scenario.table.notes[0]


@pytest.mark.parametrize("word", ["nan", "NaN", "null", "NULL", "None", "NA", "N/A", "<NA>", "-", "?", "-1"])
def test_a_word_for_a_missing_label_is_refused_with_its_line(word):
    with pytest.raises(InputError, match=r"Line 4 of .*list.csv has the label .* missing value"):
        scenario_of(labelled(["cat", "dog", word, word]))


@pytest.mark.parametrize(
    "cell",
    [
        *["cat|dog", "cat;owl", "dog, cat", "cat dog", "cat+dog", "cat & dog", "cat and dog", "[cat, dog]"],
        *["['cat', 'owl']", "['cat' 'dog']", '{""choices"": [""cat"", ""dog""]}'],
    ],
)
def test_several_labels_in_a_cell_are_refused_with_their_line(cell):
    with pytest.raises(InputError, match=r"Line 6 of .*list.csv has several labels"):
        scenario_of(labelled(["cat", "dog"] * 2 + [f'"{cell}"']))


def test_an_image_that_is_listed_under_two_labels_is_refused():
    manifest = labelled(["cat", "dog"] * 2)
    write_file(manifest, manifest.read_text() + "all/0.png,dog")
    with pytest.raises(InputError, match=r"Line 6 of .* gives all/0.png the label 'dog', and line 2 gives it 'cat'"):
        scenario_of(manifest)


@pytest.mark.parametrize(
    "labels",
    [
        ["Mild", "None"],
        ["EU", "NA"],
        ["+", "-", "times"],
        ["-1", "1"],
        ["juice", "orange", "orange juice"],
        ["(0, 10]", "tench, Tinca tinca"],
        ["baseball", "baseball bat", "bat", "bat man", "hot dog", "man"],
    ],
)
def test_names_that_only_resemble_those_stay_classes(labels):
    assert sorted(scenario_of(labelled([f'"{label}"' for label in labels] * 2)).class_names) == labels


def test_a_csv_that_predict_wrote_gives_its_classes_back():
    names = ["+1", "-ve", "=cmd", "@home", "'tis"]
    paths = write_images("photos", names, 2)
    rows = [[f"photos/{path}", path.partition("/")[0], "1.000000"] for path in paths]
    manifest = write_file("out/of/the/way/labels.csv", csv_table(["path", "label", "probability"], rows))
    assert contents(scenario_of(manifest)) == contents(scenario_of("photos"))


@pytest.mark.parametrize(
    "text",
    [
        "path\nb/1.png\na/0.png\nb/1.png",
        "b/1.png\na/0.png",
        "b/1.png 3 7\na/0.png 1",
        "image_id,class,category,split\nb/1,nan,,holdout\na/0,,,",
    ],
)
def test_the_images_of_a_manifest_are_listed_in_its_order_whatever_its_labels(text):
    write_images("data", ["a", "b"], 2)
    assert images_listed_in(write_file("data/list.csv", text)) == [Path("data/b/1.png"), Path("data/a/0.png")]


def test_splits_that_are_not_read_get_a_warning(clean):
    column, folders = scenario_of(write_file("data/list.csv", clean.replace("split", "subset"))).table.notes[:2]
    assert "the column 'subset'" in column and "images in test, train, which may be meant as splits" in folders


def test_titles_other_columns_and_unlisted_images_are_accounted_for(clean):
    write_file("data/train/no/new.png", b"")
    manifest = write_file("data/list.csv", "Our images\n" + clean.replace("split\n", "split,camera\n"))
    assert scenario_of(manifest).table.passed_over == {
        "columns that are not read": ["camera"],
        "above the header": ["line 1"],
        "beside the listed images, but not listed": ["train/no/new.png"],
    }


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


def test_tasks_that_share_classes_may_be_domains():
    manifest = with_tasks(lambda path: "2" if path[0] == "x" else "1")
    recurring = scenario_of(manifest, tasks="auto")
    assert [task.present for task in recurring.tasks] == [(0, 1, 2)] * 2
    scenario = scenario_of(manifest, tasks="auto", scenario="domains")
    assert [set(scenario.table.domains.codes[task.rows["train"]]) for task in scenario.tasks] == [{1}, {0}]
