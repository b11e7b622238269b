"""What users are told about their data, by `perennial check` and before a run."""

import json
import os
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import orchestration
from cl_core.data.cache import cache_folder
from cl_core.data.scenario import load_scenario
from cl_core.errors import InputError
from orchestration.config.catalogue import benchmarks, methods
from orchestration.config.layers import Layer, override_layer, recipe_layers
from orchestration.config.resolve import explicit_values, resolve
from orchestration.console import progress_bar
from orchestration.errors import TrainingFailed
from orchestration.launch import ray_workarounds
from tests.image_files import png, write_file, write_images

SOURCE = {"data.source": "photos"}
SMALL = SOURCE | {"backbone": {"name": "test_vit", "weights": "random", "image_size": 32}, "train.epochs": 1}


@pytest.fixture(autouse=True)
def _photos(_in_a_scratch_folder):
    write_images("photos", [f"{split}/{name}" for split in ("train", "test") for name in ("[b]", "007", "NA", "no")], 3)


def printed(capsys):
    return re.sub(" +", " ", capsys.readouterr().out)


def run(changes=None):
    return orchestration.run("cpg/custom", SMALL | (changes or {}), name="mine", no_ray=True)


def test_check_prints_classes_tasks_and_counts(capsys):
    orchestration.check("cpg/custom", SOURCE | {"data.class_order": "sorted"})
    text = printed(capsys)
    for part in ("24 images, read as folders split/class", " [b] 3 3 ", " 1 6 6 007, NA ", " 2 6 6 [b], no "):
        assert part in text
    assert "4 classes in 2 tasks; images: 12 train, 12 test." in text and "warning" not in text


def test_check_accounts_for_every_file_and_every_image(capsys):
    write_images("photos", ["val/no"], 2)
    for name in ("README.md", "train/no/DSC1.ARW", "train/.DS_Store"):
        write_file(f"photos/{name}", b"")
    orchestration.check("cpg/custom", SOURCE | {"data": {"classes": 2, "class_order": "sorted", "train_per_class": 2}})
    text = printed(capsys)
    for part in (
        "26 images, read as",
        "left by an operating system or a tool (1): train/.DS_Store",
        "not images (1): README.md",
        "in formats that are not read (1): train/no/DSC1.ARW",
        "images: 4 train, 6 test",
        "in a validation split beside a test split (2)",
        "of classes that are in no task (12)",
        "beyond data.train_per_class or data.test_per_class (2)",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("setting", "limit"),
    [
        ("images.centre_share=0.00001", "greater than or equal to 0.1"),
        ("images.batch_crop_from=1000000", "less than or equal to 1024"),
        ("images.augment=" + "jitter," * 5000, "a list of at most 32"),
        (f"data.tasks={10**12}", "less than or equal to 100000"),
        (f"data.task_sizes=2,{10**30}", "less than or equal to 1000000"),
        (f"data.first_task={10**30}", "less than or equal to 1000000"),
        (f"data.test_per_class={10**30}", "less than or equal to 1000000000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_setting_past_its_limit_is_refused_with_its_key_and_the_limit(setting, limit):
    with pytest.raises(InputError, match=rf"^{setting.partition('=')[0]} is .* should be {limit}\b"):
        orchestration.check("cpg/custom", ["data.source=photos", "images.augment=crop", setting])


@pytest.mark.parametrize("name", ["[2024] photos", "[new]"])
def test_a_folder_name_may_start_with_a_bracket(name):
    Path("photos").rename(name)
    assert len(orchestration.check("cpg/custom", [f"data.source={name}"]).labels) == 24


def test_a_folder_name_that_is_not_utf_8_is_refused_and_a_link_to_it_is_read():
    Path("photos").rename(name := os.fsdecode(b"caf\xe9"))
    with pytest.raises(InputError, match=r"data.source is .*caf.udce9', which is not UTF-8"):
        orchestration.check("cpg/custom", [f"data.source={name}"])
    Path("link").symlink_to(name)
    assert len(orchestration.check("cpg/custom", ["data.source=link"]).labels) == 24


@pytest.mark.parametrize(("listed", "tasks"), [("data.task_classes=[[0,1,2]]", 1), ("data.task_sizes=4,6", 2)])
def test_listed_tasks_replace_the_recipes_count_in_the_settings_that_a_run_is_given(listed, tasks):
    def as_run(*overrides):
        return resolve([Layer(explicit_values([*recipe_layers("cpg/digits"), override_layer(overrides)]))])

    assert as_run(listed).data.tasks == tasks
    with pytest.raises(InputError, match="Remove one of them"):
        as_run(listed, "data.tasks=3")


def test_rays_processes_use_the_default_cache_even_before_it_exists(monkeypatch, tmp_path):
    monkeypatch.delenv("PERENNIAL_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with tempfile.TemporaryDirectory() as home:  # the real one is made once per process, from the real home
        monkeypatch.setattr(ray_workarounds, "_home_with_cluster_file", lambda: SimpleNamespace(name=home))
        with ray_workarounds.no_metadata_lookups():
            assert (Path.home(), cache_folder()) == (Path(home), tmp_path / ".cache" / "perennial")


def test_check_warns_of_duplicates_and_empty_classes(capsys):
    write_file("photos/test/no/copy\x1b.png", png("train/NA/0.png"))
    Path("photos/train/fox").mkdir()
    orchestration.check("cpg/custom", SOURCE)
    text = printed(capsys)
    assert re.search(r"warning: left out 1 empty class .*: fox", text)
    assert re.search(r"test/no/copy\\x1b.png = \S+train/NA/0.png \(in test and train\) \(in NA and no\)", text)


def test_check_lists_every_unreadable_image_after_the_tasks(capsys):
    for number in range(12):
        write_file(f"photos/train/no/bad{number}.jpg", b"")
    with pytest.raises(InputError) as refusal:
        orchestration.check("cpg/custom", SOURCE)
    assert str(refusal.value).count(".jpg: it is not an image") == 12 and "4 classes in 2 tasks" in printed(capsys)
    orchestration.check("cpg/custom", SOURCE | {"data.unreadable": "skip"})
    assert "skipped 12 unreadable images" in printed(capsys)


def test_check_marks_what_is_inferred_unless_the_user_set_it(capsys):
    own_images = {"source": "photos", "split": "auto", "scenario": "classes", "tasks": 2, "test_domains": []}
    orchestration.check("cpg/core50", {"data": own_images, "train.epochs": 9})
    assert "of the method on core50.\nInferred, not published: method.temperature=30.0\n" in printed(capsys)


def test_a_corrupt_image_stops_a_run_before_training_unless_it_is_skipped(capsys, runs):
    write_file("photos/test/no/bad.jpg", b"")
    write_file("photos/test/no/copy.png", png("train/no/0.png"))
    with pytest.raises(InputError, match=r"test/no/bad.jpg: it is not an image"):
        run()
    assert not list(Path("runs").rglob("*.safetensors"))
    assert len(run({"data.unreadable": "skip"})["accuracy_matrix"]) == 2
    text = printed(capsys)
    assert "warning: skipped 1 unreadable image" in text and "1 in both training and test" in text
    record = json.loads(Path("runs/mine/record.json").read_text())
    assert (record["skipped_images"], record["config"]["data"]["tasks"]) == (1, 2)


def test_a_resume_accepts_moved_data_and_refuses_changed_data(runs):
    results = run()
    assert run() == results
    Path("photos").rename("moved")
    assert orchestration.resume("mine", {"data.source": "moved"}) == results
    write_file("moved/train/no/0.png", png("retouched"))
    with pytest.raises(InputError, match="was started on other data"):
        orchestration.resume("mine", {"data.source": "moved"})


def test_a_worker_refuses_data_that_changed_after_the_run_was_admitted(runs, monkeypatch):
    def changed_meanwhile(settings, seed):
        write_file("photos/train/no/0.png", png("retouched"))
        return load_scenario(settings, seed)

    with monkeypatch.context() as patch, pytest.raises(TrainingFailed, match="is not the data that"):
        patch.setattr("orchestration.launch.worker.load_scenario", changed_meanwhile)
        run()
    write_file("photos/train/no/0.png", png("train/no/0.png"))
    assert len(orchestration.resume("mine")["accuracy_matrix"]) == 2


@pytest.mark.parametrize(
    ("method", "changes", "reason"),
    [
        ("cpg", {"data.tasks": 4}, "Task 1 has a single class"),
        ("er", {"method.memory": 3}, "task 2 brings the classes to 4"),
        ("evoprompt", {"method.cci_slice": 7}, "does not divide"),
        ("clip-cpg", {}, "needs CLIP's text tower"),
        ("ease", {"classifier": "gaussian"}, "features get wider"),
    ],
)
def test_check_refuses_what_a_run_refuses(runs, method, changes, reason):
    with pytest.raises(InputError, match=reason) as by_run:
        orchestration.run(f"{method}/custom", SMALL | changes, no_ray=True)
    with pytest.raises(InputError) as by_check:
        orchestration.check(f"{method}/custom", SMALL | changes)
    assert str(by_check.value) == str(by_run.value)


def test_check_tries_the_method_on_a_backbone_whose_weights_are_not_downloaded():
    absent = SOURCE | {"backbone.name": "vit_tiny_patch16_224.augreg_in21k"}
    assert len(orchestration.check("nearest-mean/custom", absent | {"data.tasks": 4}).tasks) == 4
    with pytest.raises(InputError, match="the backbone's 192 features"):
        orchestration.check("evoprompt/custom", absent | {"method.cci_slice": 7})


def test_slow_work_is_shown_on_standard_error_and_quick_work_is_not(capsys, monkeypatch):
    with progress_bar.ProgressBar() as report:
        report("Checking images", 1, 2)
        monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", 0)
        report("Downloading [a].tar", 1, 4)
        report("Downloading [a].tar", 2, 4)
    assert capsys.readouterr() == ("", "Downloading [a].tar: 25%\n")


def test_recipes_lists_every_method_and_benchmark(capsys):
    assert len(orchestration.recipes()) == len(methods()) * len(benchmarks())
    assert {*methods(), *benchmarks()} <= set(printed(capsys).replace(",", " ").split())
