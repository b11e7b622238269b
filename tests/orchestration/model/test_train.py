import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import orchestration
import perennial
from cl_core.data.scenario import load_scenario
from cl_core.data.settings import DataSettings
from cl_core.training.step import TrainingStep
from orchestration.cli import main
from orchestration.model.exported import ExportedModel
from tests.orchestration.model.pictures import KNOWN, contents, state, write_pictures
from tests.shallow import shallow

TINY = shallow() | {"backbone.weights": "random", "backbone.image_size": 32}
GRAFT = TINY | {"train.epochs": 1, "method.first_steps": 0, "method.teacher_size": 0, "method.min_images": 2}


@pytest.fixture(autouse=True)
def _without_mlflow_or_ray(request, monkeypatch):
    for name in ["ray", *["mlflow"] * ("runs" not in request.fixturenames)]:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.fixture
def stepped(monkeypatch):
    """The rows that training steps have seen."""
    rows, step = [], TrainingStep.__call__

    def recording(self, shard, *arguments):
        rows.extend(shard.batch.rows)
        return step(self, shard, *arguments)

    monkeypatch.setattr(TrainingStep, "__call__", recording)
    return rows


def command(*words, status=0, **settings):
    with pytest.raises(SystemExit) as ended:
        main([*words, *(f"{key}={value}" for key, value in settings.items())])
    assert ended.value.code == status


def counts(model):
    names = perennial.load(model).class_names
    return dict(zip(names, state(model)["classifier.counts"].tolist(), strict=True))


def backbone_of(model):
    return {name: value for name, value in state(model).items() if name.startswith("method.backbone.")}


def held_out_files(source):
    scenario = load_scenario(DataSettings(source=source, tasks=1, learn_all=True), 0)
    return {Path(scenario.table.images.where(row)).read_bytes() for row in scenario.held_out}


def test_a_folder_gives_a_model_of_all_its_photos_and_a_tracked_run(runs, stepped, capsys):
    import mlflow

    write_pictures("photos", KNOWN, 12)
    write_pictures("photos", ["teal"], 1)
    before = contents("photos")
    command("train", "photos", "--out", "model", **GRAFT)
    (run,) = perennial.status()
    results = json.loads((runs / run.name / "results.json").read_text())
    (tested,), frozen = results["test_images"], results["frozen_baseline"]["final_accuracy"]
    assert (
        f"on {tested} held-out photos, from 4 of the 5 classes: graft {run.final_accuracy:.2f}, frozen {frozen:.2f}"
        in capsys.readouterr().out
    )
    assert len(set(stepped)) == 49 - tested
    assert counts("model") == dict.fromkeys(KNOWN, 12) | {"teal": 1}
    assert state("model")["method.counts"].sum() == 49
    model = perennial.load("model")
    assert model.accuracy == run.final_accuracy
    assert model.evaluate("photos").figures["training_images"]["images"] == 49
    assert [found.label for found in model.predict(write_pictures("new", ["red"], 2), reject=1e-3)] == ["red", "red"]
    assert contents("photos") == before
    tracked = mlflow.MlflowClient(f"sqlite:///{runs}/mlflow.db")
    (found,) = tracked.search_runs([each.experiment_id for each in tracked.search_experiments()])
    assert found.data.metrics["test/final_accuracy"] == model.accuracy


def test_the_users_test_split_is_never_learned_and_a_validation_split_is():
    write_pictures("photos", KNOWN, 8, 2)
    write_pictures("photos/val", KNOWN, 3)
    shutil.rmtree("photos/test/red")
    shutil.copy("photos/train/blue/0.png", "photos/test/blue/copy.png")
    model = perennial.train("photos", GRAFT, out="model")
    assert counts(model) == dict.fromkeys(KNOWN, 11)
    assert model.description["tasks"][0]["test_images"] == 6
    assert model.evaluate("photos").accuracy == model.accuracy


def test_an_interrupted_command_continues_to_the_same_model(stepped, monkeypatch):
    write_pictures("photos", KNOWN, 12)
    settings = GRAFT | {"train.checkpoint_seconds": 0}
    perennial.train("photos", settings, out="whole")
    images, step = len(stepped), TrainingStep.__call__

    def interrupted(*arguments):
        if len(stepped) > images:
            raise KeyboardInterrupt
        return step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingStep, "__call__", interrupted)
        perennial.train("photos", settings, out="resumed")
    assert not Path("resumed").exists()
    perennial.train("photos", settings, out="resumed")
    assert len(stepped) == 2 * images
    torch.testing.assert_close(state("resumed"), state("whole"), rtol=0, atol=0)


def test_a_photo_stays_held_out_or_not_whatever_happens_to_the_others():
    write_pictures("photos", KNOWN, 25)
    before, every = held_out_files("photos"), set(contents("photos").values())
    write_pictures("more", [*KNOWN, "teal"], 7)
    for file in Path("more").glob("*/*"):
        file.rename(file.with_name(f"a{file.name}"))
    shutil.copytree("more", "photos", dirs_exist_ok=True)
    Path("photos/red").rename("photos/crimson")
    assert 10 < len(before) < 30
    assert held_out_files("photos") & every == before


@pytest.fixture
def earlier():
    write_pictures("photos", [*KNOWN, "teal"], 14)
    Path("photos/black").mkdir()
    Image.new("RGB", (32, 32)).save("photos/black/only.png")
    return perennial.train("photos", GRAFT, out="earlier")


def test_following_names_the_changes_and_fits_the_folder_without_a_step(earlier, stepped, capsys):
    before = contents(earlier)
    shutil.copytree(write_pictures("more", ["purple"], 4), "photos", dirs_exist_ok=True)
    Path("photos/red/3.png").rename("photos/blue/was red.png")
    Path("photos/green/5.png").unlink()
    shutil.rmtree("photos/black")
    Path("photos/teal").rename("photos/cyan")
    Image.open("photos/yellow/0.png").save("photos/yellow/saved again.bmp")
    Path("photos/yellow/0.png").unlink()
    stepped.clear()
    capsys.readouterr()
    command("train", "photos", "--from", "earlier", "--out", "later")
    assert capsys.readouterr().out.splitlines()[:8] == [
        "Added the class purple",
        "Renamed the class teal to cyan",
        "Removed the class black",
        "Added 4 photos to purple: 0.png, 1.png, 2.png, 3.png",
        "Moved 1 photo from red to blue: was red.png",
        "Removed 1 photo from black: only.png",
        "Removed 1 photo from green: 5.png",
        "Keeping the adapted backbone, and fitting the classifier to the folder as it is now.",
    ]
    assert not stepped
    assert counts("later") == {"blue": 15, "cyan": 14, "green": 13, "purple": 4, "red": 13, "yellow": 14}
    assert backbone_of("later")
    torch.testing.assert_close(backbone_of("later"), backbone_of("earlier"), rtol=0, atol=0)
    assert contents(earlier) == before
    assert str(Path.cwd()).encode() not in b"".join(contents("later").values())

    capsys.readouterr()
    command("train", "photos", "--from", "later", "--out", "same")
    assert capsys.readouterr().out.startswith("Nothing changed")
    assert len(perennial.status()) == 2
    assert contents("same")[Path("same/state.safetensors")] == Path("later/state.safetensors").read_bytes()

    # Alone, these 16 would be few enough. The earlier changes count too.
    shutil.copytree(write_pictures("yet more", ["white"], 16), "photos", dirs_exist_ok=True)
    perennial.train("photos", out="anew", from_model="later")
    assert "Training anew, because the changes since the backbone was adapted come to 26%" in capsys.readouterr().out
    perennial.train("photos", GRAFT, out="fresh")
    torch.testing.assert_close(state("anew"), state("fresh"), rtol=0, atol=0)


def test_following_trains_anew_for_other_settings_or_a_test_split_that_it_has_learned(earlier, capsys):
    perennial.train("photos", {"method.rank": 2}, out="narrow", from_model=earlier)
    assert "Training anew, because method.rank has changed" in capsys.readouterr().out
    shutil.copytree("photos", "split/train")
    Path("split/test/red").mkdir(parents=True)
    Path("split/train/red/0.png").rename("split/test/red/0.png")
    perennial.train("split", out="tested", from_model=earlier)
    assert "the model has learned photos that are now in the test split" in capsys.readouterr().out


def test_photos_that_trained_the_kept_backbone_never_count_as_unseen(earlier, capsys):
    Path("carved/test/red").mkdir(parents=True)
    for number in range(4):
        Path(f"photos/red/{number}.png").rename(f"carved/test/red/{number}.png")
    later = perennial.train("photos", out="later", from_model=earlier).rename_classes({"teal": "cyan"}, out="renamed")
    assert later.evaluate("carved/test", {"data.folders": "class"}).figures["training_images"]["images"] == 4
    shutil.copytree("photos", "carved/train")
    perennial.train("carved", out="anew", from_model=later)
    assert "the model has learned photos that are now in the test split" in capsys.readouterr().out


def test_another_test_split_is_a_change():
    model = frozen(write_pictures("photos", KNOWN, 4, 1), "model")
    Path("photos/test/red/4.png").rename("photos/test/blue/5.png")
    assert (model.accuracy, perennial.train("photos", out="later", from_model=model).accuracy) == (100, 75)


def test_a_model_of_a_run_can_be_followed(trained):
    model = trained()
    write_pictures("photos", [*KNOWN, "teal"], 9)
    assert counts(perennial.train("photos", out="later", from_model=model)) == dict.fromkeys([*KNOWN, "teal"], 9)


def test_a_refusal_names_the_way_of_reading_that_came_from_the_earlier_model():
    rows = [f"{path},{path.parent.name}\n" for path in Path(write_pictures("photos", KNOWN, 4)).glob("*/*")]
    Path("list.csv").write_text("".join(["path,colour\n", *rows]))
    model = perennial.train("list.csv", TINY | {"data.label_column": "colour"}, out="model", frozen=True)
    with pytest.raises(perennial.InputError, match=r"earlier model's data.label_column=colour.*label_column=auto"):
        perennial.train("photos", out="later", from_model=model)
    later = perennial.train("photos", ["data.label_column=auto"], out="later", from_model=model)
    assert later.class_names == model.class_names


def test_the_gate_names_the_classes_that_fell_and_exits_with_one(earlier, capsys):
    write_pictures("checked", KNOWN, 5)
    shutil.copytree(write_pictures("more", ["purple"], 4), "photos", dirs_exist_ok=True)
    command("train", "photos", "--from", "earlier", "--out", "good", "--check", "checked")
    assert "The check passed. On 20 images" in capsys.readouterr().out

    for old, new in [("red", "swap"), ("blue", "red"), ("swap", "blue")]:
        Path("photos", old).rename(Path("photos", new))
    command("train", "photos", "--from", "earlier", "--out", "bad", "--check", "checked", status=1)
    assert "from 100.00 to 50.00: it fell by more than 2 points, and blue, red fell by" in capsys.readouterr().err
    assert perennial.load("bad").evaluate("checked").accuracy == 50

    Path(write_pictures("twins", ["red"], 30), "red").rename("twins/scarlet")
    with pytest.raises(perennial.CheckFailed, match=r": red fell by more than 25 points"):
        earlier.learn("twins", out="one class", check="checked", margin=50)
    earlier.learn("twins", out="allowed", check="checked", margin=50, class_margin=100)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("missing --out new", "does not exist"),
        ("one --out new", "has only the class 'red'"),
        ("singles --out new", "no class with two different images"),
        ("photos --out photos/model", "lies within photos"),
        (". --out ../new", "Add --storage"),
        ("photos --out one", "exists already"),
        ("photos --out new data.tasks=2", "need data.tasks=1"),
        ("photos --out new classifier=own", "need classifier=gaussian"),
        ("photos --out new data.source=one", "sets data.source itself"),
        ("photos --out new --check photos", "Name that with --from"),
        ("photos --out new --margin 1", "--margin needs --check"),
        ("photos --out new --from photos", "is not a model"),
        ("photos --out new --from MODEL --frozen", "is not frozen"),
        ("photos --out new --from MODEL --check photos", "has no image that neither model has learned"),
        ("photos --out new --from MODEL --check one --margin nan", "should be from 0 to 100"),
    ],
)
def test_bad_input_is_refused_before_training(words, problem, trained, capsys):
    write_pictures("photos", KNOWN, 3)
    write_pictures("one", ["red"], 3)
    write_pictures("singles", KNOWN, 1)
    words = words.replace("MODEL", trained()).split()
    command("train", *words, status=2)
    assert problem in capsys.readouterr().err
    assert not Path("runs").exists() and not Path("new").exists()


def frozen(data, out, **settings):
    return perennial.train(data, TINY | {"train.precision": "float64"} | settings, out=out, frozen=True)


def assert_same_model(found, expected):
    """The same scores for every class, whatever their order, and the same sums."""
    images, own = torch.randn(5, 3, 32, 32, generator=torch.Generator().manual_seed(0)).double(), []
    for model in (found, expected):
        predictor, stored = orchestration.load(model), ExportedModel(model, for_update=True)
        order = np.argsort(stored.class_names)
        tensors, rows = stored.snapshot.tensors, np.array(stored.rows)[order]
        own.append(
            [predictor.assess(images).scores[:, order], tensors["classifier.products"], tensors["calibration.products"]]
            + [tensors[name][rows] for name in ("method.sums", "classifier.class_sums", "calibration.class_sums")]
            + [stored.learned_images().records[:, 0]]
        )
    assert sorted(found.class_names) == sorted(expected.class_names)
    torch.testing.assert_close(*own, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"classifier": "ridge", "ridge.width": 64}])
def test_merging_models_equals_training_on_all_their_images_and_forgetting_undoes_it(settings):
    write_pictures("a", ["blue", "red", "teal"], 7)
    write_pictures("b", ["green", "red"], 12)
    shutil.copy("b/red/0.png", "b/red/twice.png")
    for name in "ab":
        for file in Path(name).glob("*/*"):
            Path("both", file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path("both", file.parent.name, name + file.name))
    first, second, both = (frozen(name, f"model of {name}", **settings) for name in ("a", "b", "both"))
    merged = first.merge(second, out="merged")
    assert_same_model(merged, both)
    assert merged.predict("b/green/0.png", reject=1e-3)[0].label == "green"

    Path("flat").mkdir()
    for number, file in enumerate(Path("b").glob("*/[0-9]*")):
        shutil.copy(file, f"flat/{number}.png")
    assert_same_model(both.forget("flat", out="forgot b"), first)
    Path("listed.csv").write_text("\n".join(["path", *map(str, Path("a/red").iterdir())]))
    assert_same_model(merged.forget(["a/blue", "listed.csv", *Path("a/teal").iterdir()], out="forgot a"), second)
    assert_same_model(perennial.load("forgot b").learn("b", out="learned again"), both)


def test_one_name_for_two_classes_equals_training_with_that_name():
    write_pictures("photos", KNOWN, 9)
    model = frozen("photos", "model")
    command("rename-classes", "model", "red=warm", "yellow=Warm", "blue=green", "green=a=b", "--out", "renamed")
    for file in Path("photos/yellow").iterdir():
        file.rename(f"photos/red/yellow {file.name}")
    Path("photos/yellow").rmdir()
    for old, new in [("red", "warm"), ("green", "a=b"), ("blue", "green")]:
        Path("photos", old).rename(Path("photos", new))
    assert_same_model(renamed := perennial.load("renamed"), expected := frozen("photos", "expected"))
    assert renamed.rename_classes({"a=b": "c"}, out="again").class_names == ["green", "c", "warm"]
    thresholds = [orchestration.load(each).model.calibration.threshold(0.25) for each in (model, renamed, expected)]
    assert abs(thresholds[1] - thresholds[2]) < abs(thresholds[0] - thresholds[2]) / 2
    Path("photos/warm/0.png").unlink()
    Image.open("photos/warm/yellow 1.png").save("gone.png")
    assert state(renamed.forget("gone.png", out="less"))["classifier.counts"].tolist() == [9, 9, 17, 0]


def test_any_model_can_be_renamed_and_one_with_a_closed_form_classifier_merged(trained):
    model, image = perennial.load(trained("cpg")), Path(write_pictures("new", ["red"], 1), "red/0.png")
    renamed = model.rename_classes({"red": "rouge"}, out="renamed")
    assert renamed.predict(image)[0].top == [("rouge", model.predict(image)[0].probability)]
    merged = model.rename_classes({"red": "blue"}, out="merged")
    assert merged.predict(image)[0].label == "blue"
    assert (
        merged.learn(write_pictures("more", ["teal", "purple"], 6), out="more model").predict(image)[0].label == "blue"
    )


def test_edits_that_would_be_untrue_are_refused(trained):
    graft, heads = trained(), trained("cpg", classifier="own")
    model = frozen(write_pictures("photos", KNOWN, 4), "model")
    other = frozen(write_pictures("others", KNOWN, 4), "other", **{"readout.copies": 1})
    smaller = model.remove_classes("red", out="smaller")
    for number in range(1, 25):
        shutil.copy(Path(write_pictures("copies", ["red"], 1), "red/0.png"), f"copies/red/{number}.png")
    for act, problem in [
        (lambda: perennial.merge(model, graft, out="new"), "it is a model of graft"),
        (lambda: perennial.forget(graft, "photos", out="new"), "it is a model of graft"),
        (lambda: smaller.forget("photos/blue", out="new"), "removed classes still have a part"),
        (lambda: model.merge(model, out="new"), "learned the same 16 images"),
        (lambda: model.merge(other, out="new"), r"differ in readout.copies \(3 and 1\)"),
        (lambda: model.forget("others", out="new"), "has learned none of these 16 images"),
        (lambda: model.forget("photos", out="new"), "all the images that the model has learned"),
        (lambda: perennial.rename_classes(heads, {"red": "blue"}, out="new"), "own heads, which cannot be merged"),
        (lambda: model.rename_classes({"redd": "x"}, out="new"), "Did you mean 'red'"),
        (lambda: model.rename_classes({"red": " "}, out="new"), "OLD=NEW"),
        (lambda: orchestration.rename_classes(model, ["red=a", "red=b"], out="new"), "two new names"),
        (lambda: perennial.calibrate(heads, "others", out="new"), "own classifier"),
        (lambda: model.calibrate("copies", out="new"), "and there are 1"),
        (lambda: model.calibrate("photos", out="new"), "takes 20 different images that the model has not learned"),
    ]:
        with pytest.raises(perennial.InputError, match=problem):
            act()
        assert not Path("new").exists()


def test_calibrating_on_another_camera_withholds_the_asked_share_of_its_images_also_after_an_update():
    def camera(folder):
        for file in Path(write_pictures(folder, KNOWN, 50)).glob("*/*"):
            Image.fromarray(np.array(Image.open(file)) // 4 * 3).save(file)
        return folder

    def withheld(model):
        return model.evaluate("other half", reject=0.1).figures["reject"]["known_withheld"]

    model = frozen(write_pictures("photos", KNOWN, 20), "model")
    calibrated = model.calibrate(camera("half"), out="calibrated")
    camera("other half")
    assert withheld(model) > 25
    assert 5 <= withheld(calibrated) <= 15
    assert [p.label for p in calibrated.predict("half")] == [p.label for p in model.predict("half")]
    assert 5 <= withheld(calibrated.learn(write_pictures("more", ["red"], 5), out="updated")) <= 15
