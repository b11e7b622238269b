"""`perennial report MODEL --data DATA`."""

import base64
import csv
import io
import shutil
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import orchestration
from orchestration import InputError
from orchestration.cli import main
from orchestration.model.exported import ExportedModel
from tests.browser import browser_page
from tests.orchestration.model.pictures import KNOWN, contents, settings_for, write_pictures

PLANTED = {"blue/0.png": "red", "green/1.png": "yellow"}
AWKWARD = [
    "<b>x",
    "<img src=x onerror=alert(1)>",
    '" onmouseover="a',
    "it's {{ 1 }}",
    "=cmd|' C'!A0",
    "é中 " + "w" * 150,
]


def read_csv(page, name="suspects.csv"):
    with page.with_name(name).open(newline="") as file:
        return list(csv.DictReader(file))


def found(rows):
    return {(Path(row["path"]).name, row["label"], row["suggested"], row["scores"]) for row in rows}


def misfile(folder, image, label):
    return Path(folder, image).rename(Path(folder, label, image.replace("/", "-")))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A graft model, whose backbone trained on two wrong labels."""
    with chdir(folder := tmp_path_factory.mktemp("made")), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "mlflow", None)
        write_pictures("photos", KNOWN, 9, 5)
        for image, label in PLANTED.items():
            misfile("photos/train", image, label)
        settings = {"data.source": "photos", "data.tasks": 1, "method.first_steps": 4, "method.teacher_size": 32}
        orchestration.run("graft/custom", settings_for("graft") | settings, name="run", no_ray=True)
        orchestration.export("run", "model")
    return folder


@pytest.fixture(autouse=True)
def _model_and_photos(made, _in_a_scratch_folder):
    for name in ("model", "photos"):
        shutil.copytree(made / name, name)


def test_figures_are_evaluates_and_wrong_labels_of_both_splits_come_first():
    misfile("photos/test", "red/9.png", "blue")
    shutil.copy("photos/train/red/3.png", "photos/test/red/learned.png")
    before, expected = contents("model") | contents("photos"), orchestration.evaluate("model", "photos")
    with pytest.raises(SystemExit, match="0"):
        main(["report", "model", "--data", "photos", "--set", "device=cpu", "--out", "out"])
    page = Path("out/report.html")
    assert f"accuracy on 20 images: {expected['accuracy']:.2f}%" in page.read_text()
    assert "leaves out 1 image that it has learned" in page.read_text()
    assert {row["class"]: (int(row["images"]), row["accuracy"]) for row in read_csv(page, "classes.csv")} == {
        name: (own["images"], f"{own['accuracy']:.2f}") for name, own in expected["classes"].items()
    }
    assert found(read_csv(page)[:3]) == {
        ("blue-0.png", "red", "blue", "cross-validation"),
        ("green-1.png", "yellow", "green", "cross-validation"),
        ("red-9.png", "blue", "red", "model"),
    }
    odds = [float(row["label_probability"]) / float(row["probability"]) for row in read_csv(page)]
    assert odds == sorted(odds)
    (row,) = [row for row in read_csv(page) if row["path"].endswith("red-9.png")]
    chances = {each["label"]: each["probability"] for each in orchestration.predict("model", row["path"], top_k=4)}
    assert float(row["label_probability"]) == pytest.approx(chances["blue"], abs=2e-6)
    assert contents("model") | contents("photos") == before


def test_the_training_folder_gets_cross_validated_figures_that_owe_nothing_to_the_trained_weights(monkeypatch):
    page = orchestration.report(Path("model"), data=Path("photos/train"))
    assert page == Path("reports/model/report.html")
    assert "Cross-validated accuracy on 36 images: 94.44%" in page.read_text()
    assert "model&#39;s accuracy on" not in page.read_text()
    assert {row["scores"] for row in read_csv(page, "classes.csv")} == {"cross-validation"}

    def spoilt(exported, overrides, restored=ExportedModel.restored):
        model = restored(exported, overrides)
        model.backbone.vit.blocks[0].mlp.fc1.weight.add_(1)
        return model

    monkeypatch.setattr(ExportedModel, "restored", spoilt)
    assert read_csv(orchestration.report("model", data="photos/train", out="other")) == read_csv(page)


def test_a_few_new_images_get_both_kinds_of_figures_and_odd_classes_are_named():
    for image in Path(write_pictures("new", ["red"], 2), "red").iterdir():
        image.rename(f"photos/train/red/new-{image.name}")
    shutil.copytree(write_pictures("one", ["teal"], 1), "photos/train", dirs_exist_ok=True)
    Path("photos/train/blue").rename("photos/train/Blue")
    page = orchestration.report("model", data="photos/train")
    images = Counter()
    for row in read_csv(page, "confusions.csv"):
        images[row["scores"]] += int(row["images"])
    assert images == {"model": 2, "cross-validation": 38}
    assert {row["class"] for row in read_csv(page, "classes.csv")} == set(KNOWN)
    assert "does not know: 1 image of teal" in page.read_text()
    assert "too few images to compare with: 1 image of teal" in page.read_text()


def test_a_model_that_cannot_tell_its_images_judges_no_label_and_says_so():
    Path("model/learning.safetensors").unlink()
    page = orchestration.report("model", data="photos/train")
    assert "its own figures are too high" in page.read_text()
    assert [row["scores"] for row in read_csv(page)] == ["cross-validation"] * len(PLANTED)


def test_validation_images_are_checked_too_and_unreadable_ones_skipped_on_request():
    shutil.copytree(write_pictures("more", KNOWN, 2), "photos/val")
    misfile("photos/val", "yellow/0.png", "blue")
    Path("photos/train/red/broken.png").write_text("no image")
    with pytest.raises(InputError, match="1 image cannot be read"):
        orchestration.report("model", data="photos")
    page = orchestration.report("model", data="photos", overrides=["data.unreadable=skip"])
    assert ("yellow-0.png", "blue", "yellow", "model") in found(read_csv(page))
    assert "accuracy on 20 images" in page.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": None}, "model is a model.* Add --data"),
        ({"data": None, "overrides": ["device=cpu"]}, "--set would be ignored"),
        ({"names": ["model", "model"]}, "name one model"),
        ({"names": "photos"}, "is not a model"),
        ({"data": "nowhere"}, "does not exist"),
        ({"storage": "runs"}, "would be ignored"),
        ({"overrides": ["data.tasks=2"]}, "data.tasks has no effect"),
        ({"out": "model/report"}, "within the model's folder"),
        ({"out": "link/report"}, "within the data's folder"),
        ({"out": "mine/suspects.csv"}, "cannot be written"),
        ({"out": "mine"}, "suspects.csv is not from a report"),
        ({"data": "lone"}, "No image of .*lone can be scored"),
    ],
)
def test_bad_input_is_refused_before_any_image_is_scored(arguments, message, monkeypatch):
    for name in ("scored_by_model", "scored_by_cross_validation"):
        monkeypatch.setattr(f"orchestration.reporting.examination.{name}", None)
    Path("link").symlink_to("photos")
    Path("mine").mkdir()
    Path("mine/suspects.csv").write_text("my notes")
    write_pictures("lone", ["teal", "white"], 1)
    before = contents(".")
    with pytest.raises(InputError, match=message):
        orchestration.report(**{"names": "model", "data": "photos"} | arguments)
    assert contents(".") == before


def test_a_report_replaces_its_own_files_but_not_a_list_that_was_edited():
    page = orchestration.report("model", data="photos/train")
    assert read_csv(orchestration.report("model", data="photos/test"), "classes.csv")[0]["scores"] == "model"
    page.with_name("suspects.csv").write_text("checked by hand")
    with pytest.raises(InputError, match="was edited since the last report"):
        orchestration.report("model", data="photos/test")


def write_tiles(folder, names, count):
    """Each class is a pattern of colours. The first two classes' first images change places."""
    random = np.random.default_rng(0)
    for name in names:
        Path(folder, name).mkdir(parents=True)
        pattern = random.integers(30, 225, (2, 2, 3)).repeat(8, 0).repeat(8, 1)
        for number in range(count):
            pixels = pattern + random.integers(-9, 9, pattern.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{name}/{number}.bmp")
    return [Path(folder, a, "0.bmp").rename(Path(folder, b, "<i>.bmp")) for a, b in (names[:2], names[1::-1])]


@pytest.mark.parametrize(("classes", "count"), [(10, 8), (1000, 3)])
def test_a_browser_shows_a_small_legible_page_with_pictures_and_names_as_text(classes, count):
    names = [*AWKWARD[::-1], *(f"class {number}" for number in range(classes - len(AWKWARD)))]
    moved = write_tiles("tiles", names, count)
    report = orchestration.report("model", data="tiles")
    assert report.stat().st_size < 500_000
    suspects, pairs = read_csv(report), read_csv(report, "confusions.csv")
    assert {str(path.resolve()) for path in moved} <= {row["path"] for row in suspects}
    assert f"'{names[1]}" in {row["label"] for row in suspects}
    assert sum(int(row["images"]) for row in pairs) == classes * count

    with browser_page() as page:
        problems, requests = [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.resolve().as_uri())
        assert problems == []
        assert [url for url in requests if not url.startswith("data:")] == [report.resolve().as_uri()]
        assert page.locator("b, i, [onerror], [onmouseover]").count() == 0
        assert sorted(page.locator(".classes td:first-child").all_inner_texts()) == sorted(names)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.width > 100)")
        shown = base64.b64decode(page.locator("#suspects img").first.get_attribute("src").partition(",")[2])
        assert np.abs(np.array(Image.open(io.BytesIO(shown)), int) - Image.open(suspects[0]["path"])).mean() < 25

        matrix = page.evaluate(
            "[...document.querySelector('.matrix').rows].map(r => [...r.cells].map(c => c.innerText))"
        )
        counts = {(row["class"].lstrip("'"), row["taken_for"].lstrip("'")): row["images"] for row in pairs}
        assert len(matrix) - 1 == min(classes, 30)
        for name, *cells in matrix[1:]:
            assert sum(int(cell or 0) for cell in cells) == count
            assert cells[:30] == [counts.get((name, column), "") for column in matrix[0][1:31]]
        assert page.locator(".matrix").bounding_box()["width"] < 1280
        assert page.evaluate("document.body.scrollHeight") < 6000
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
