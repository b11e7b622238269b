import contextlib
import os
import shutil
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from cl_core.errors import InputError
from tests.image_files import contents, places, png, scenario_of, sizes, write_file, write_images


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
    ],
)
def test_usual_layouts_are_recognised(folders, layout, train, test):
    write_images("data", folders)
    scenario = scenario_of("data")
    assert (scenario.table.layout, scenario.class_names) == (f"folders {layout}", PETS)
    assert (sizes(scenario, "train"), sizes(scenario, "test")) == ([train], [test])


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
    write_file("data/train/fox/1.HEIC", b"")
    scenario = scenario_of("data")
    assert (scenario.class_names, sizes(scenario, "test")) == (PETS, [2])
    loose, foreign, empty = scenario.table.notes
    assert "5 images outside" in loose and "fox/1.HEIC" in foreign and "1 empty class" in empty and "fox" in empty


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
        (crossed(["train", "test", "extra"], PETS), "'extra' among its splits"),
        (["train/cat", "test/Cat"], "'Cat' and 'cat', which differ only in letter case"),
        (["train/cat", "train/dog", "test/cat"], "Class 'dog' .* has no test image"),
        (["train/cat", "test/dog", "test/cat"], "Class 'dog' .* has no train image"),
        (crossed(["val", "test"], PETS), "none for training"),
    ],
)
def test_an_unclear_layout_is_refused_with_its_cause(folders, message):
    write_images("data", folders, 2)
    with pytest.raises(InputError, match=message):
        scenario_of("data")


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
