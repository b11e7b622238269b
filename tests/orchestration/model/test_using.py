"""Predicting in Python, rejecting, and evaluating."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import orchestration
from cl_core.metrics import calibration_error
from orchestration import InputError
from orchestration.model.images import listed
from tests.orchestration.model.pictures import KNOWN, write_pictures


def test_a_loaded_model_takes_every_kind_of_image_without_its_folder(trained):
    folder, files = trained(), sorted(Path(write_pictures("photos", KNOWN, 1)).rglob("*.png"))
    expected = [{key: row[key] for key in ("label", "probability")} for row in orchestration.predict(folder, files)]
    model = orchestration.load(folder)
    shutil.rmtree(folder)
    arrays = [np.array(Image.open(file)) for file in files]
    kinds = [map(str, files), files, map(Path.read_bytes, files), map(Image.open, files), arrays, np.stack(arrays)]
    for images in map(list, kinds):
        assert model.predict(images) == expected
        assert [row["label"] for row in model.predict(images[2])] == ["red"]
    assert model.predict(np.stack(arrays)) == expected
    assert len(model.predict(arrays[0][..., 0], top_k=3)) == 3
    assert model.predict([]) == []
    for bad in [arrays[0] / 255, arrays[0][:0], b"text", None, Image.new("RGB", (0, 0))]:
        with pytest.raises(InputError, match=r"Image 2 (must be|cannot be read)"):
            model.predict([files[0], bad])
    with pytest.raises(InputError, match=r"missing\.png cannot be read"):
        model.predict("missing.png")


def test_an_image_that_would_fill_the_memory_in_resizing_is_refused(trained):
    Image.new("RGB", (1, 200_000)).save(file := io.BytesIO(), "PNG")
    model = orchestration.load(trained("nearest-mean", **{"images.resize": "short-side"}))
    with pytest.raises(InputError, match="too narrow"):
        model.predict(file.getvalue())


def test_rejecting_withholds_strangers_labels_and_adds_a_column(trained, capsys):
    model, photos = trained(), write_pictures("mixed", [*KNOWN, "black", "purple"], 10)
    plain = orchestration.predict(model, photos, csv="labels.csv")
    assert (
        list(plain[0]) == Path("labels.csv").read_text().splitlines()[0].split(",") == ["path", "label", "probability"]
    )
    assert "not calibrated" not in capsys.readouterr().err

    rows = orchestration.predict(model, photos, reject=0.05, csv="labels.csv", overwrite=True)
    known, strange = ([row for row in rows if (Path(row["path"]).parent.name in KNOWN) == side] for side in (1, 0))
    assert min(row["novelty"] for row in strange) > max(row["novelty"] for row in known)
    assert {row["label"] for row in strange} == {None}
    assert sum(row["label"] is None for row in known) <= 8
    assert all(row["label"] in (None, other["label"]) for row, other in zip(rows, plain, strict=True))
    with Path("labels.csv").open(newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["label"] or None for row in written] == [row["label"] for row in rows]
    assert [float(row["novelty"]) for row in written] == pytest.approx([row["novelty"] for row in rows], abs=1e-6)

    figures = orchestration.evaluate(model, photos, reject=0.05)
    assert (figures["unknown"]["novelty_auroc"], figures["reject"]["unknown_withheld"]) == (1, 100)
    assert figures["reject"]["known_withheld"] == pytest.approx(100 * np.mean([not row["label"] for row in known]))
    for share in (0, 1, float("nan")):
        with pytest.raises(InputError, match="between 0 and 1"):
            orchestration.predict(model, photos, reject=share)


def test_evaluating_finds_misfiled_images_and_counts_unknown_classes_apart(trained, capsys):
    model = trained()
    write_pictures("data", [*KNOWN, "teal"], 1, 4)
    for number in (1, 2):
        Path(f"data/test/red/{number}.png").rename(f"data/test/blue/red-{number}.png")
    Path("data/test/green/1.png").rename("data/test/red/green.png")
    figures = orchestration.evaluate(model, "data", json="figures.json")

    assert (figures["images"], figures["accuracy"]) == (16, 100 * 13 / 16)
    assert figures["classes"]["blue"] == {"images": 6, "accuracy": 100 * 4 / 6, "precision": 100}
    assert figures["classes"]["red"] == {"images": 3, "accuracy": 100 * 2 / 3, "precision": 50}
    assert [tuple(row.values()) for row in figures["confusions"]] == [("blue", "red", 2), ("red", "green", 1)]
    assert {Path(row["path"]).name for row in figures["worst_errors"]} == {"red-1.png", "red-2.png", "green.png"}
    assert (figures["unknown"]["images"], list(figures["unknown"]["classes"])) == (4, ["teal"])
    assert "known classes: 81.25" in capsys.readouterr().out

    with pytest.raises(InputError, match="would be overwritten"):
        orchestration.evaluate(model, "data", json=f"{model}/model.json")
    with pytest.raises(InputError, match="no effect"):
        orchestration.evaluate(model, "data", ["data.tasks=2"])


def test_a_comparison_names_the_images_that_an_update_lost(trained):
    model, data = trained(), write_pictures("data", KNOWN, 3)
    orchestration.remove_classes(model, "blue", out="less")
    Path(write_pictures("new", ["red"], 8), "red").rename("new/crimson")
    orchestration.learn("less", "new", out="later")
    stolen = [
        row["path"] for row in orchestration.predict("later", Path("data/red").resolve()) if row["label"] != "red"
    ]
    change = orchestration.evaluate("later", data, against=model)["against"]
    assert change["lost_files"] == stolen != []
    assert (change["images"], change["gained"], change["removed"]) == (9, 0, ["blue"])
    assert change["accuracy_before"] - change["accuracy_now"] == pytest.approx(100 * len(stolen) / 9)
    assert change["classes"]["red"]["lost"] == len(stolen)


def test_training_images_are_left_out_of_the_figures_and_counted_apart(trained, capsys):
    model = trained()
    write_pictures("photos", KNOWN, 8, 2)  # the run's own images
    figures = orchestration.evaluate(model, "photos/train")
    assert (figures["accuracy"], figures["images"]) == (None, 0)
    assert figures["training_images"] == {"images": 32, "accuracy": 100, "complete": True}
    assert "Left out of all figures: 32 images" in capsys.readouterr().out

    orchestration.learn(model, write_pictures("more", ["red"], 3), out="later")
    shutil.copytree("more/red", "photos/test/red", dirs_exist_ok=True)
    shutil.copy("photos/train/blue/0.png", "photos/test/green/misfiled.png")
    figures = orchestration.evaluate(model, "photos", against="later")
    assert (figures["accuracy"], figures["images"], figures["against"]["images"]) == (100, 11, 8)
    Path(model, "learning.safetensors").unlink()
    assert not orchestration.evaluate(model, "photos")["training_images"]["complete"]


def test_the_card_leaves_out_test_images_that_repeat_training_images(trained):
    write_pictures("leaky", KNOWN, 4, 1)
    shutil.copytree("leaky/train", "leaky/test", dirs_exist_ok=True)
    Path("leaky/test/blue/4.png").rename("leaky/test/red/misfiled.png")
    model = trained("nearest-mean", **{"data.source": str(Path("leaky").resolve()), "data.tasks": 1})
    assert "75.00 on 4 images, without 16 training images" in Path(model, "README.md").read_text()


def test_a_file_with_other_contents_is_replaced_only_on_request(trained):
    model, data = trained("nearest-mean"), write_pictures("data", KNOWN, 9)
    for file, command in {
        Path("labels.csv"): lambda **flags: orchestration.predict(model, data, csv="labels.csv", **flags),
        Path("figures.json"): lambda **flags: orchestration.evaluate(model, data, json="figures.json", **flags),
    }.items():
        command()
        written = file.read_bytes()
        command()
        for corrected in (written.replace(b"blue", b"navy"), b"gold".join(written.rsplit(b"yellow", 1))):
            file.write_bytes(corrected)
            with pytest.raises(InputError, match="--overwrite"):
                command()
            assert file.read_bytes() == corrected
        command(overwrite=True)
        assert file.read_bytes() == written


def test_a_manifest_is_labelled_and_the_labels_are_learned_back_as_the_same_classes(trained):
    for colour, name in {"teal": "=cmd", "white": "'=cmd"}.items():
        Path(write_pictures("odd", [colour], 3), colour).rename(Path("odd", name))
    orchestration.learn(trained("nearest-mean"), "odd", out="model")
    write_pictures("unsorted", ["teal", "white"], 1)
    Path("unsorted/list.csv").write_text("path\nwhite/0.png\nteal/0.png\n")
    rows = orchestration.predict("model", "unsorted/list.csv", csv="labels.csv")
    assert [row["label"] for row in rows] == ["'=cmd", "=cmd"]
    assert orchestration.learn("model", "labels.csv", out="later")["updates"][-1]["updated"] == {"=cmd": 1, "'=cmd": 1}


def test_the_table_of_predictions_has_a_header(trained, capsys):
    model = trained("nearest-mean")
    capsys.readouterr()
    orchestration.predict(model, write_pictures("one", ["red"], 1))
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert lines == [["path", "label"], ["one/red/0.png", "red"]]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["blue", "red", "yellow"], "3 `class_names` for 4 classes"),
        ([*KNOWN, "teal"], "5 `class_names` for 4 classes"),
        (["blue", "red", "red", "yellow"], "'red' twice"),
        (["blue", " ", "red", "yellow"], "an empty name at position 2"),
    ],
)
def test_a_class_may_be_renamed_by_hand_but_not_deleted_repeated_or_emptied(names, cause, trained):
    model, data = trained("nearest-mean"), write_pictures("data", ["blue"], 1)
    description = json.loads((file := Path(model, "model.json")).read_text())
    del description["checksums"]
    file.write_text(json.dumps(description | {"class_names": names}))
    for command in [
        lambda: orchestration.predict(model, data),
        lambda: orchestration.learn(model, data, out="out"),
        lambda: orchestration.export(model, "out"),
    ]:
        with pytest.raises(InputError, match=cause):
            command()
    file.write_text(json.dumps(description | {"class_names": ["navy", *KNOWN[1:]]}))
    assert orchestration.predict(model, data)[0]["label"] == "navy"


def test_a_model_reads_deep_images_in_the_range_that_it_learned(trained):
    def write(folder, levels):
        for name, level in levels.items():
            Path(folder, name).mkdir(parents=True)
            for number in range(5):
                values = np.random.default_rng([level, number]).normal(level, 5, (32, 32))
                Image.fromarray(values.astype(np.uint16)).save(f"{folder}/{name}/{number}.png")
        return str(Path(folder).resolve())

    model = trained("nearest-mean", **{"data.source": write("scans", {"dim": 200, "lit": 3200}), "data.tasks": 1})
    dim = write("checked", {"dim": 201})  # by their own range, these would be as bright as the lit ones
    assert {row["label"] for row in orchestration.predict(model, dim)} == {"dim"}
    assert orchestration.evaluate(model, dim)["accuracy"] == 100
    assert orchestration.learn(model, dim, out="later")["preprocessing"]["pixel_ranges"] == {"integer": [0, 4095]}
    with pytest.raises(InputError, match="white_level is part of the model"):
        orchestration.learn(model, dim, ["data.white_level=255"], out="other")


def test_bad_paths_are_refused_before_pytorch_is_imported(trained):
    model, data = trained("nearest-mean"), write_pictures("data", ["red"], 1)
    program = f"""
import sys, pytest
from orchestration import InputError, evaluate, export, learn, load, predict, remove_classes
out = dict(out="out")
for model, data in [("gone", "{data}"), ("{model}", "gone"), ("m" * 300, "{data}")]:
    for command, flags in [(predict, {{}}), (evaluate, {{}}), (learn, out), (remove_classes, out)]:
        pytest.raises(InputError, command, model, data, **flags)
pytest.raises(InputError, learn, "{model}", "{data}", out="{data}")
pytest.raises(InputError, load, "gone")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_calibration_error_weighs_each_bins_gap_by_its_images():
    probabilities, correct = np.array([1, 0.9, 0.95, 0.55, 0.51]), np.array([True, True, False, True, True])
    assert calibration_error(probabilities, correct) == pytest.approx((3 * (0.95 - 2 / 3) + 2 * (1 - 0.53)) / 5)


def test_an_array_with_its_channels_first_is_not_taken_for_three_grey_images():
    with pytest.raises(InputError, match="channels first"):
        listed(np.zeros((3, 32, 32), np.uint8))
    assert len(listed(np.zeros((4, 32, 32), np.uint8))) == 4
