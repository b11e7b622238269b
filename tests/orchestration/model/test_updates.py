import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from PIL import Image

import orchestration
from orchestration import InputError, Interrupted
from orchestration.cli import main
from orchestration.model.class_names import name_warnings
from orchestration.model.resuming import UpdateListener
from tests.digit_folders import NAMES, write_digits
from tests.orchestration.model.pictures import KNOWN, contents, state, write_pictures
from tests.released.make_fixtures import HERE
from tests.tiny import assert_identical

RIDGE = {"classifier": "ridge", "ridge.width": 64, "ridge.penalty": 1}


def perennial(line):
    with pytest.raises(SystemExit) as end:
        main(line.split())
    assert end.value.code == 0


def accuracies(model, data):
    return {name: own["accuracy"] for name, own in orchestration.evaluate(model, data)["classes"].items()}


def test_a_models_year(trained, capsys):
    Path(trained()).rename("january")
    write_pictures("one", ["purple"], 5)
    write_pictures("more", ["red"], 6)
    write_pictures("mixed", ["green", "teal"], 9)
    write_pictures("unseen", [*KNOWN, "purple", "teal"], 4)
    earlier = contents("january")
    for line, out, said in [
        ("learn january one", "march", "Added purple (5 images)"),
        ("learn march more", "june", "Updated red (6 images)"),
        ("remove-classes june blue", "august", "is not erased"),
        ("learn august mixed", "december", "Added teal (9 images)\nUpdated green (9 images)"),
    ]:
        perennial(f"{line} --out {out}")
        assert said in capsys.readouterr().out
        earlier |= contents(out)
    perennial("evaluate december unseen --against january --json figures.json")

    figures = json.loads(Path("figures.json").read_text())
    assert (figures["accuracy"], figures["images"]) == (100, 20)
    assert list(figures["unknown"]["classes"]) == figures["against"]["removed"] == ["blue"]
    assert figures["against"]["added"] == ["purple", "teal"]
    assert figures["calibration"]["calibrated"]
    assert {file: file.read_bytes() for file in earlier} == earlier

    weights = [name for name in state("january") if "backbone" in name]
    unchanged = [all(state(m)[name].equal(state("january")[name]) for name in weights) for m in ("august", "december")]
    assert unchanged == [True, True]
    assert state("december")["method.counts"].tolist() == [0, 8 + 9, 8 + 6, 8, 5, 9]
    assert state("december")["classifier.counts"].tolist() == [0, 8 + 9, 8 + 6, 8, 5, 9]
    card = Path("december/README.md").read_text()
    assert (
        card.index("Added purple") < card.index("Updated red") < card.index("Removed blue") < card.index("Added teal")
    )
    assert not list(Path().rglob(".perennial-*"))


@pytest.mark.parametrize(
    ("method", "changes"),
    [("cpg", {}), ("evoprompt", RIDGE), ("clip-cpg", {"classifier": "gaussian"}), ("nearest-mean", {})],
)
def test_other_methods_take_any_update_and_then_a_further_task(method, changes, trained):
    first = trained(method, **changes)
    orchestration.learn(first, write_pictures("mixed", ["purple", "red"], 6), out="second")
    if method != "nearest-mean":
        own = {name: value for name, value in state(first).items() if name.startswith("method.")}
        assert_identical({name: state("second")[name] for name in own}, own)
    orchestration.remove_classes("second", "green", out="third")
    described = orchestration.learn("third", write_pictures("two", ["teal", "white"], 8), out="fourth")

    names = ["blue", "red", "yellow", "purple", "teal", "white"]
    assert described["class_names"] == names
    assert bool(described["updates"][-1]["steps"]) == (method != "nearest-mean")
    assert accuracies("fourth", write_pictures("unseen", names, 3)) == dict.fromkeys(names, 100)


@pytest.mark.parametrize(("method", "changes"), [("graft", {"gaussian.cosine": False}), ("l2p", {"classifier": "own"})])
def test_removing_a_class_leaves_the_others_in_their_order(method, changes, trained):
    model, photos = trained(method, **changes), write_pictures("photos", KNOWN, 1)
    orchestration.remove_classes(model, ["Green"], out="less")
    before, after = (orchestration.load(folder) for folder in (model, "less"))
    images = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    factors = after.assess(images).scores / before.assess(images).scores[:, [0, 2, 3]]
    assert factors.min() > 0
    assert factors.max() == pytest.approx(factors.min())
    rows = orchestration.predict("less", photos, top_k=9)
    assert {row["label"] for row in rows} == {"blue", "red", "yellow"}
    assert sum(row["probability"] for row in rows) == pytest.approx(4)


def test_a_removed_class_can_be_learned_afresh(trained):
    orchestration.remove_classes(trained(), "red", out="less")
    shutil.move(Path(write_pictures("new", ["teal"], 5), "teal"), "new/red")
    assert orchestration.learn("less", "new", out="again")["updates"][-1]["added"] == {"red": 5}
    rows = orchestration.predict("again", write_pictures("unseen", ["teal"], 3))
    assert {row["label"] for row in rows} == {"red"}


def test_what_cannot_be_done_is_refused_with_the_reason_and_writes_nothing(trained):
    model = trained("l2p", classifier="own")
    one, known = write_pictures("one", ["teal"], 3), write_pictures("known", ["red", "teal"], 3)
    for command, message in [
        (lambda: orchestration.learn(model, one, out="out"), "add two or more at once.*classifier=gaussian"),
        (lambda: orchestration.learn(model, known, out="out"), "knows red already"),
        (lambda: orchestration.remove_classes(model, "yelow", out="out"), "Did you mean 'yellow'"),
        (lambda: orchestration.remove_classes(model, KNOWN, out="out"), "leave at least one"),
        (lambda: orchestration.remove_classes(model, "red", out=model), "exists already"),
        (lambda: orchestration.predict(model, one, reject=0.05), "needs a calibrated model.*classifier=gaussian"),
    ]:
        with pytest.raises(InputError, match=message):
            command()
    assert {path.name for path in Path().iterdir()} == {"faults", model, one, known}


def test_every_image_is_learned_but_those_of_the_users_own_test_split(trained, capsys):
    limits = {"data.train_per_class": 4, "data.test_per_class": 1, "data.validation": 0.25}
    model = trained("nearest-mean", classifier="gaussian", **limits)
    write_pictures("new", ["teal"], 5)
    write_pictures("new", ["white"], 30)
    update = orchestration.learn(model, "new", out="all")["updates"][-1]
    assert (update["added"], update["test_accuracy"]) == ({"teal": 5, "white": 30}, None)
    assert state("all")["classifier.counts"].tolist() == [3, 3, 3, 3, 5, 30]
    update = orchestration.learn(model, "new", ["data.test_share=0.2"], out="cut")["updates"][-1]
    assert (update["added"], update["test_images"]) == ({"teal": 4, "white": 24}, 7)

    write_pictures("split", ["teal"], 5, 2)
    write_pictures("split/val", ["teal"], 3)
    write_pictures("split/test", ["red"], 2)
    shutil.copy("split/train/teal/0.png", "split/test/teal/again.png")
    capsys.readouterr()
    assert orchestration.learn(model, "split", out="three")["updates"][-1]["added"] == {"teal": 8}
    output = capsys.readouterr().out
    assert "4 test images of 2 classes, choosing among all 5: 100.00" in output
    assert "No test image covers 3 classes" in output
    assert "left out the validation" not in output
    assert "100.00 on 4 images of 2 classes, without 1 training image" in Path("three/README.md").read_text()


def test_an_override_lasts_for_one_command(trained):
    model, data = trained("nearest-mean"), write_pictures("new", ["teal", "white"], 6)
    changes = {"data.train_per_class": 2, "train.lr": 0.5, "images.augment": ["jitter"]}
    first = orchestration.learn(model, data, changes, out="first")
    assert first["config"] == json.loads(Path(model, "model.json").read_text())["config"]
    assert first["updates"][-1]["overrides"] == changes
    assert orchestration.learn("first", data, out="second")["updates"][-1]["updated"] == {"teal": 4, "white": 4}


def test_an_image_is_learned_once_whatever_its_name_and_format(trained, capsys):
    model = trained()
    orchestration.learn(model, write_pictures("photos", KNOWN, 8, 2), out="same")  # the run's own images
    assert "Nothing changed: the model has already learned these 32 images" in capsys.readouterr().out
    assert sorted(contents("same").values()) == sorted(contents(model).values())

    orchestration.learn(model, write_pictures("new", ["teal"], 3), out="first")
    Image.open("new/teal/0.png").save("new/teal/converted.bmp")
    orchestration.learn("first", "new", out="second")
    assert_identical(state("second"), state("first"))
    write_pictures("new", ["teal"], 5)
    assert orchestration.learn("second", "new", out="third")["updates"][-1]["updated"] == {"teal": 2}
    assert "Passed over 4 images" in capsys.readouterr().out


def test_known_images_are_learned_under_a_new_label_and_after_their_class_was_removed(trained, capsys):
    orchestration.learn(trained("nearest-mean"), write_pictures("new", ["teal"], 3), out="first")
    shutil.copytree("new/teal", "corrected/green")
    assert orchestration.learn("first", "corrected", out="second")["updates"][-1]["updated"] == {"green": 3}
    assert "Learned 3 images under a new label" in capsys.readouterr().out
    orchestration.remove_classes("first", "teal", out="less")
    assert state("less")["images.labels"].unique().tolist() == [0, 1, 2, 3]
    assert orchestration.learn("less", "new", out="again")["updates"][-1]["added"] == {"teal": 3}


def test_known_images_follow_their_class_when_a_task_is_put_ahead_of_it(trained):
    orchestration.learn(trained("linear-probe"), write_pictures("one", ["black"], 3), out="first")
    orchestration.learn("first", write_pictures("two", ["teal", "white"], 3), out="second")
    assert len(orchestration.learn("second", "one", out="third")["updates"]) == 2


def test_names_that_nearly_match_are_warned_of(trained, capsys):
    known = ["golden_retriever", "cat", "part 11", "a"]
    assert name_warnings(["cat", "car", "part 12", "A"], known) == []
    assert len(name_warnings(["cats", "Golden Retriever", "golden_retreiver", "part11"], known)) == 4
    write_pictures("new", ["red", "yellow"], 2)
    Path("new/red").rename("new/Red")
    Path("new/yellow").rename("new/yelow")
    update = orchestration.learn(trained("nearest-mean"), "new", out="out")["updates"][-1]
    assert (update["added"], update["updated"]) == ({"yelow": 2}, {"red": 2})
    output = capsys.readouterr().out
    assert "'Red' is taken as the known class 'red'" in output
    assert "'yelow' is not a known class, but 'yellow' is" in output


def test_an_interrupted_update_continues_to_the_same_model(trained, monkeypatch, capsys):
    model = trained(**{"method.train_later_tasks": True, "calibration.held_out": 0})
    data = write_pictures("new", ["red", "teal", "white"], 10)
    orchestration.learn(model, data, out="unbroken")
    advanced, steps = UpdateListener.advanced, []

    def interrupting(listener, progress):
        steps.append(progress.step)
        if progress.step == 2:
            signal.raise_signal(signal.SIGINT)
        return advanced(listener, progress)

    monkeypatch.setattr(UpdateListener, "advanced", interrupting)
    for changes in (["train.lr=0.1"], []):
        with pytest.raises(Interrupted):
            orchestration.learn(model, data, changes, out="out")
    assert "unfinished update with another model, data or settings is discarded" in capsys.readouterr().out
    assert not Path("out").exists()
    Path("out").mkdir()
    orchestration.learn(model, data, out="out")
    assert "Resuming at step 2 of 4" in capsys.readouterr().out
    assert steps == [1, 2, 1, 2, 3, 4]
    assert_identical(state("out"), state("unbroken"))
    assert not list(Path().rglob(".perennial-*"))


def test_a_model_of_the_first_release_takes_every_update_and_says_that_it_is_not_calibrated(capsys):
    released = HERE / "stored/model"
    shutil.move(
        Path(write_digits("known", NAMES[3:4]), "train", NAMES[3]), Path(write_pictures("new", ["red"], 5), "3")
    )
    orchestration.learn(released, "new", out="second")
    described = orchestration.remove_classes("second", ["5"], out="third")
    assert described["class_names"] == ["3", "2", "9", "0", "7", "red"]
    assert state("third")["classifier.counts"].tolist() == [7 + 5, 0, 7, 7, 7, 7, 5]
    assert {row["label"] for row in orchestration.predict("third", write_pictures("unseen", ["red"], 3))} == {"red"}
    assert "not calibrated" in capsys.readouterr().err
    assert "not calibrated" in Path("third/README.md").read_text()
    with pytest.raises(InputError, match="without calibrating on them"):
        orchestration.predict("third", "unseen", reject=0.05)
    for name, colour in zip(["2", "9", "0", "7"], ["blue", "green", "teal", "white"], strict=True):
        Path(write_pictures("rest", [colour], 2), colour).rename(f"rest/{name}")
    assert orchestration.learn("third", "rest", out="fourth")["calibrated"]


def test_a_model_can_be_left_uncalibrated(trained):
    model, data = trained(), write_pictures("new", ["teal"], 3)
    orchestration.learn(model, data, ["calibration.samples=0"], out="bare")
    assert not [name for name in state("bare") if name.startswith("calibration.")]
    with pytest.raises(InputError, match=r"calibration\.samples is 0"):
        orchestration.predict("bare", data, reject=0.05)


def test_a_model_of_domains_takes_a_further_domain_and_a_new_class(trained):
    for domain in ("day", "night"):
        write_pictures(f"domains/{domain}", KNOWN, 4)
    model = trained("linear-probe", **{"data.source": str(Path("domains").resolve()), "data.scenario": "domains"})
    orchestration.learn(model, write_pictures("one", ["black"], 4), out="second")
    described = orchestration.learn("second", write_pictures("dusk", KNOWN, 4), out="third")
    assert [bool(update["steps"]) for update in described["updates"]] == [False, True]
    names = [*KNOWN, "black"]
    assert accuracies("third", write_pictures("unseen", names, 2)) == dict.fromkeys(names, 100)


@pytest.mark.parametrize("method", ["cpg-plus", "finetune"])
def test_training_that_moves_the_features_does_not_make_old_classes_strange(method, trained):
    def novelties(model):
        orchestration.learn(model, write_pictures("new", ["teal", "white"], 8), out=f"{model}-grown")
        return [row["novelty"] for row in orchestration.predict(f"{model}-grown", "old", reject=0.05)]

    write_pictures("old", KNOWN, 2)
    with_no_training = novelties(trained("nearest-mean", classifier="gaussian"))
    assert novelties(trained(method, **{"train.lr": 0.01})) == pytest.approx(with_no_training, abs=1e-4)
