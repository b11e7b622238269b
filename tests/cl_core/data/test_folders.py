import contextlib
import os
import shutil
import unicodedata
from pathlib import Path

import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from cl_core.errors import InputError
from tests.image_files import contents, pixels_of, places, png, scenario_of, sizes, write_file, write_images


def crossed(*levels):
    return [f"{a}/{b}" for a in levels[0] for b in crossed(*levels[1:])] if levels[1:] else levels[0]


PETS, SPLITS, STYLES = ["cat", "dog"], ["train", "test"], ["art", "photo"]


@pytest.mark.parametrize(
    ("folders", "layout", "train", "test"),
    [
        (PETS, "class", 8, 2),
        (crossed(SPLITS, PETS), "split/class", 10, 10),
        (crossed(["Training", "VAL"], PETS), "split/class", 10, 10),
        (crossed(["train"], PETS), "split/class", 8, 2),
        (crossed(PETS, SPLITS), "class/split", 10, 10),
        (crossed(STYLES, PETS), "domain/class", 16, 4),
        (crossed(SPLITS, STYLES, PETS), "split/domain/class", 20, 20),
        (crossed(STYLES, SPLITS, PETS), "domain/split/class", 20, 20),
        (crossed(["unzipped"], SPLITS, PETS), "*/split/class", 10, 10),
        (crossed(PETS, ["images"]), "class/*", 8, 2),
        (crossed(PETS, ["train_images", "test_images"]), "class/split", 10, 10),
    ],
)
def test_usual_layouts_are_recognised(folders, layout, train, test):
    write_images("data", folders)
    scenario = scenario_of("data")
    assert (scenario.table.layout, scenario.class_names) == (f"folders {layout}", PETS)
    assert (sizes(scenario, "train"), sizes(scenario, "test")) == ([train], [test])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("cars_train", "cars_test"),
        ("train2017", "val2017"),
        ("TrainData", "TestData"),
        ("trainset", "testset"),
        ("Training Images", "Evaluation Images"),
        ("trainval", "test"),
        ("train_augmented", "test"),
    ],
)
def test_the_usual_names_of_split_folders_keep_test_images_out_of_training(train, test):
    write_images("data", crossed([train], PETS), 4)
    given = write_images("data", crossed([test], PETS), 3)
    scenario = scenario_of("data")
    assert places(scenario, scenario.tasks[0].rows["test"]) == [str(Path("data", path).absolute()) for path in given]
    assert (scenario.class_names, sizes(scenario, "train"), scenario.table.notes) == (PETS, [8], [])


@pytest.mark.parametrize("inner", ["", "/images"])
def test_classes_that_only_mention_a_split_stay_classes(inner):
    names = ["bullet_train", "cat", "test_tube", "train_station"]
    write_images("data", [name + inner for name in names])
    scenario = scenario_of("data")
    assert (scenario.class_names, scenario.table.notes) == (names, [])


@pytest.mark.parametrize(
    ("folders", "named"),
    [
        (crossed(["learn", "test"], PETS), "in test,"),
        (["cat_train", "cat_test", "dog_train"], "in cat_test, cat_train,"),
    ],
)
def test_folders_that_may_be_splits_and_are_pooled_are_named(folders, named):
    write_images("data", folders)
    (note,) = scenario_of("data").table.notes
    assert f"{named} which may be meant as splits" in note


def test_stated_levels_join_several_folders_of_a_split():
    write_images("data", crossed(["train_1", "train_2", "test"], PETS))
    assert sizes(scenario_of("data", folders="split/class"), "train") == [20]


def test_classes_and_images_with_unusual_names_are_read():
    write_images("data", [".308", ".22 LR", "9mm"], 2)
    write_file("data/9mm/IMG_0007", png("no extension"))
    register_heif_opener()
    for name in ("scan.jp2", "IMG_0008.HEIC"):
        Image.fromarray(pixels_of(name)).save(f"data/9mm/{name}")
    table = scenario_of("data").table
    assert (table.class_names, table.notes, table.passed_over) == (["9mm", ".22 LR", ".308"], [], {})
    assert table.names[4:] == ["0.png", "1.png", "IMG_0007", "IMG_0008.HEIC", "scan.jp2"]


def test_every_file_is_read_or_passed_over_with_its_reason():
    write_images("data", PETS)
    expected = {
        "outside the class folders": ["cover.png"],
        "hidden images, or hidden folders that hold some": [".NET/", "cat/.old.png"],
        "hidden, and no images": [".gitattributes"],
        "left by an operating system or a tool": ["cat/._0.png", "cat/.ipynb_checkpoints/"],
        "not images": ["LICENSE", "dog/0.xml"],
        "in formats that are not read": ["cat/DSC1.ARW", "dog/1.png_large", "dog/IM0001", "dog/clip.mov"],
    }
    for path in (path for paths in expected.values() for path in paths):
        is_text = path in ("LICENSE", "dog/IM0001")
        write_file(f"data/{path}0.png" if path.endswith("/") else f"data/{path}", "text" if is_text else png(path))
    Path("data/fox").symlink_to("unmounted/fox")
    table = scenario_of("data").table
    assert len(table.labels) == 10 and table.passed_over == expected | {"broken links": ["fox"]}
    named = ["cover.png", ".NET/, cat/.old.png", "broken: fox", "4 files in formats that are not read: cat/DSC1.ARW"]
    assert all(name in note for name, note in zip(named, table.notes, strict=True))


def test_a_class_may_be_called_train():
    write_images("data", crossed(SPLITS, ["bus", "train"]))
    assert scenario_of("data").class_names == scenario_of("data/test").class_names == ["bus", "train"]


def test_beside_a_test_folder_val_is_left_out_with_a_note():
    write_images("data", crossed(["train", "val", "test"], PETS))
    scenario = scenario_of("data")
    assert all("data/test/" in place for place in places(scenario, scenario.tasks[0].rows["test"]))
    assert sizes(scenario, "train") == [10] and "left out the validation images" in scenario.table.notes[0]


def test_loose_images_empty_classes_and_other_formats_are_noted():
    write_images("data", ["train/cat", "train/dog", "test"])
    write_file("data/train/fox/1.CR3", b"")
    scenario = scenario_of("data")
    assert (scenario.class_names, sizes(scenario, "test")) == (PETS, [2])
    loose, foreign, empty = scenario.table.notes
    assert "5 images outside" in loose and "fox/1.CR3" in foreign and "1 empty class" in empty and "fox" in empty


def test_litter_links_and_spellings_change_nothing():
    write_images("clean", ["café au lait", "猫"])
    shutil.copytree("clean", "data")
    for name in [".DS_Store", "猫/._0.png", "猫/Thumbs.db", "猫/notes.txt", "__MACOSX/猫/._1.png"]:
        write_file(f"data/{name}", b"\0\5")
    write_file("data/猫/.ipynb_checkpoints/0-checkpoint.png", png("copy"))
    Path("data/猫/1.png").rename("data/猫/1.PNG")
    Image.open("clean/猫/2.png").save("data/猫/2 (final).webp", lossless=True)
    for name in ("2.png", "3.png"):
        Path("data/猫", name).unlink()
    Path("data/猫/3.png").symlink_to(Path("clean/猫/3.png").absolute())
    Path("data/猫/loop").symlink_to("..")
    Path("data/café au lait").rename("elsewhere")
    Path("data", unicodedata.normalize("NFD", "café au lait")).symlink_to("../elsewhere")
    scenario = scenario_of("data")
    assert contents(scenario) == contents(scenario_of("clean")) and not scenario.table.notes


def test_listing_order_changes_neither_split_nor_class_order(monkeypatch):
    write_images("data", ["a", "b", "c", "d"], 10)
    settings = {"tasks": 2, "class_order": "shuffled", "validation": 0.2}
    usual, scandir = scenario_of("data", **settings), os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: contextlib.nullcontext(list(scandir(folder))[::-1]))
    backwards = scenario_of("data", **settings)
    monkeypatch.setattr(os, "scandir", scandir)
    assert contents(backwards) == contents(usual) and backwards.table.fingerprint == usual.table.fingerprint


def test_class_names_stay_text_and_numbers_in_them_sort_by_value():
    write_images("data", ["no", "NA", "007", "7", "10"])
    assert scenario_of("data").class_names == ["007", "7", "10", "NA", "no"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cat", "cat/more", "dog"], "different depths, in cat and in cat/more.*data.folders=class"),
        (["cat/tabby", "cat/manx", "dog/pug"], "not clear which folder.*data.folders"),
        (["cat/manx", "cat/other", "dog/pug", "dog/other"], "not clear which folder"),
        (["."], "images, but no class folders"),
        (SPLITS, "images, but no class folders"),
        (["cat/images", "dog"], r"different depths.*data.folders=class, or \*\*/class"),
        (["cat/2023", "cat/2024", "dog/2023", "dog/2024", "fox"], "different depths"),
        (["train/cat", "train/dog", "extra"], "different depths"),
        (["train/cat", "test/Cat"], "'Cat' and 'cat', which differ only in letter case"),
        (["train/cat", "train/dog", "test/cat"], "Class 'dog' .* has no test image"),
        (["train/cat", "test/dog", "test/cat"], "Class 'dog' .* has no train image"),
        (crossed(["val", "test"], PETS), "none for training"),
        (crossed(["art_train", "art_test", "photo_train"], PETS), "several folders for one split, among art_test"),
        ([".NET", ".org"], r"(?s)has no images.*hidden images, in .NET/, .org/"),
    ],
)
def test_an_unclear_layout_is_refused_with_its_cause(folders, message):
    write_images("data", folders, 2)
    with pytest.raises(InputError, match=message):
        scenario_of("data")


GROCERIES = ["Fruit/Apple/Pink-Lady", "Fruit/Apple/Royal-Gala", "Fruit/Avocado", "Vegetables/Leek"]


@pytest.mark.parametrize(
    ("folders", "layout"),
    [
        (GROCERIES, "**/class"),
        (crossed(SPLITS, GROCERIES), "split/**/class"),
        (crossed(["unzipped"], SPLITS, GROCERIES), "*/split/**/class"),
        (crossed(GROCERIES, SPLITS), "**/class/split"),
        (crossed(SPLITS, [folder.replace("Apple/", "") for folder in GROCERIES]), "split/**/class"),
        ([*crossed(["train"], GROCERIES), *crossed(["test"], GROCERIES[:3]), "test/Onions/Leek"], "split/**/class"),
    ],
)
def test_in_a_hierarchy_the_folder_that_holds_the_images_is_the_class(folders, layout):
    write_images("data", folders, 2)
    scenario = scenario_of("data")
    assert scenario.class_names == ["Avocado", "Leek", "Pink-Lady", "Royal-Gala"]
    assert (scenario.table.layout, scenario.table.notes) == (f"folders {layout}", [])
    assert scenario_of("data", folders=layout).table.fingerprint == scenario.table.fingerprint


def test_namesakes_in_a_hierarchy_stay_apart():
    write_images("data", crossed(SPLITS, ["Fruit/Apple/Red", "Fruit/Kiwi", "Vegetables/Pepper/Red"]), 1)
    assert scenario_of("data").class_names == ["Apple/Red", "Kiwi", "Pepper/Red"]


def test_a_stated_level_that_joins_some_classes_says_so():
    write_images("data", GROCERIES, 2)
    (note,) = scenario_of("data", folders="*/class").table.notes
    assert "subfolders of Fruit/Apple are joined" in note


@pytest.mark.parametrize("folders", ["auto", "split/class"])
@pytest.mark.parametrize("other", ["extra/cat", "icons/Pets/Small/cat", "seg_pred"])
def test_another_folder_beside_the_splits_is_passed_over_and_named(other, folders):
    write_images("data", crossed(SPLITS, PETS), 2)
    before = scenario_of("data").table.fingerprint
    write_images("data", [other], 2)
    table, name = scenario_of("data", folders=folders).table, other.partition("/")[0] + "/"
    assert (table.fingerprint, table.passed_over) == (before, {"folders beside the splits": [name]})
    assert table.notes == [f"left out 2 images in folders that are no split: {name}."]


def test_a_folder_beside_an_unlabelled_test_folder_is_no_class():
    write_images("data", ["train/cat", "train/dog", "test", "extra"], 2)
    assert scenario_of("data").class_names == PETS


def test_stated_levels_settle_an_unclear_layout():
    write_images("data", ["cat/tabby", "cat/manx", "dog/pug"])
    assert scenario_of("data", folders="class").class_names == PETS
    assert scenario_of("data", folders="*/class").class_names == ["manx", "pug", "tabby"]
    with pytest.raises(InputError, match="should name the levels"):
        scenario_of("data", folders="species/breed")


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("", {}, "needs your images"),
        ("cifar10", {}, "does not exist. Did you mean cifar100"),
        ("photos.zip", {}, "Unpack an archive"),
        (".", {}, "If labels.csv lists the images"),
        ("digits", {"folders": "class"}, "data.folders would be ignored"),
        ("digits", {"split": "core50"}, "not a split of digits"),
    ],
)
def test_a_wrong_source_is_refused(source, settings, message):
    write_file("photos.zip", b"")
    write_file("labels.csv", b"")
    with pytest.raises(InputError, match=message):
        scenario_of(source, **settings)
