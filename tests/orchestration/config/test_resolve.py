from pathlib import Path

import pytest

from cl_core.errors import InputError
from orchestration.config.resolve import load_config, overridden
from orchestration.config.yaml_text import to_yaml
from tests.image_files import write_file

RECIPE = """\
extends: cpg/custom
data:
  source: my/photos  # café
  task_classes: [[no, NA], [007, 1e3]]
images:
  augment: [crop, flip]
  resize: short-side
method:
  noise: true
train:
  lr: 1e-3
  batch_size: 8
"""
AS_SAVED = {
    "clean": RECIPE,
    "byte-order mark": "\ufeff" + RECIPE,
    "utf-16": RECIPE.encode("utf-16"),
    "windows-1252": RECIPE.encode("cp1252"),
    "crlf": RECIPE.replace("\n", "\r\n"),
    "title and empty rows": "# Mine\n---\n" + RECIPE.replace("\n", "\n\n"),
    "letter case": RECIPE.replace("train", "Train").replace("lr", "LR").replace("short", "Short").replace("cpg", "CPG"),
    "other words": RECIPE.replace("true", "Yes")
    .replace("batch_size", "batch-size")
    .replace("[crop, flip]", "Crop,flip"),
    "backslashes": RECIPE.replace("/", "\\"),
    "no-break spaces": RECIPE.replace(": ", ":\u00a0").replace("\n  ", "\n\u00a0\u00a0"),
    "dotted keys": RECIPE.replace("method:\n  ", "method."),
    "merged": RECIPE.replace("lr: 1e-3", "<<: {lr: 1e-3, batch_size: 2}"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_recipe_as_people_save_it_has_the_same_values(form):
    write_file("project/my/photos/a", "")
    config = load_config(write_file("project/mine.yaml", AS_SAVED[form]))
    assert (config.train.lr, config.train.batch_size, config.method.noise) == (0.001, 8, True)
    assert (config.data.task_classes, config.data.tasks) == ([["no", "NA"], ["007", "1e3"]], 2)
    assert (config.images.augment, config.images.resize) == (["crop", "flip"], "short-side")
    assert config.data.source == str(Path("project/my/photos").absolute())


def test_a_written_config_is_a_recipe_for_the_same_run():
    config = load_config("cpg/custom", ["data.task_classes=[[no,null],[007,~]]", "train.lr=1e-5", "data.source=x"])
    assert config.data.task_classes == [["no", "null"], ["007", "~"]]
    assert load_config(write_file("config.yaml", to_yaml(config.nested()))).in_effect() == config.in_effect()
    assert overridden(config.nested(), []).identity() == config.identity()


def test_later_layers_win():
    write_file("base/a.yaml", "extends: cpg/digits\nseed: 1\ntrain: {epochs: 1, lr: 0.1}")
    write_file("b.yaml", "extends: base/a.yaml\ntrain: {epochs: 2, lr: 0.2}")
    config = load_config("b.yaml", ["train.lr=0.3", "train.lr=0.4"])
    assert (config.method.name, config.seed, config.train.epochs, config.train.lr) == ("cpg", 1, 2, 0.4)


def test_text_takes_the_type_of_its_setting():
    config = load_config("cpg/digits", ["data.train_per_class=none", "data.task_sizes=6,4", "images.augment="])
    assert (config.data.train_per_class, config.data.task_sizes, config.images.augment) == (None, [6, 4], [])
    assert config.nested()["data"]["tasks"] == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.epoch=2", "train.epoch is not a setting. Did you mean train.epochs?"),
        ("eta=1", "Did you mean method.eta?"),
        ("train=2", "It is a group"),
        ("epochs", "Write key=value"),
        ("method.alpha_x=5", "method.alpha_x would be ignored, because method.threshold is knee"),
        ("data.task_classes=[[1,2]] data.classes=2", "data.classes would be ignored"),
        ("data.task_sizes=5,5 data.tasks=3", "data.tasks is 3, but data.task_sizes lists 2"),
        ("data.task_classes=[[1,2],[2]]", "'2' stands twice in data.task_classes"),
        ("train.epochs=2.5", "train.epochs is '2.5', but it should be a valid integer"),
        ("train.lr=nan", "train.lr is 'nan', but it should be a finite number"),
        ("train.lr=0,001", "train.lr is '0,001', but it should be a valid number"),
        ("data.tasks=0", "data.tasks is '0', but it should be greater than 0 or 'auto'"),
        ("images.augment=blur", "'crop'"),
        ("method.name=cpq", "Did you mean cpg?"),
        ("footing=fair", "should be 'paper', 'common' or 'pilot'"),
    ],
)
def test_a_wrong_override_gets_one_message(overrides, message):
    with pytest.raises(InputError) as refusal:
        load_config("cpg/digits", overrides.split())
    assert message in str(refusal.value) and "\n" not in str(refusal.value)


def test_a_file_s_setting_may_be_switched_off_by_an_override():
    write_file("a.yaml", "extends: cpg/digits\nmethod: {threshold: alpha, alpha_x: 5}")
    assert "method.alpha_x" not in load_config("a.yaml", ["method.threshold=knee"]).in_effect()


def doubling_aliases(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(levels))


BAD_FILES = {
    "seed: 1\ntrain: {lr: 1}\nseed: 2": "has seed twice, on lines 1 and 3",
    "train.lr: 1\ntrain: {LR: 2}": "train.lr is set twice in mine.yaml",
    "trian: {lr: 1}": "trian.lr in mine.yaml is not a setting. Did you mean train.lr?",
    "train:\n\tlr: 1": "on line 2: it has a tab",
    "seed: [1": "is not valid YAML on line 1",
    "seed: \0": "is not valid YAML",
    "": "must hold `key: value` lines",
    "- seed": "must hold `key: value` lines",
    "extends: mine.yaml": "extends itself",
    "extends: cpg/digit": "Did you mean cpg/digits?",
    "extends: [a, b]": "should name one shipped recipe or one file",
    "footing: common": "footing would be ignored",
    "seed: !!python/object/apply:os.getpid []": "seed in mine.yaml is []",
    "#" * 300_000: "larger than 256 KiB",
    "seed: " + "[" * 100_000: "nested more than 12 levels",
    "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {{b: *a{n}}}\n" for n in range(2000)): "nested more than 12 levels",
    doubling_aliases(9): "more than 30,000 values",
    "seed: &a [*a]": "refers to itself",
    "[seed]: 1": "has a key on line 1 that is not a name",
}


@pytest.mark.parametrize("text", BAD_FILES, ids=BAD_FILES.values())
def test_a_wrong_file_gets_one_message(text):
    with pytest.raises(InputError) as refusal:
        load_config(write_file("mine.yaml", text))
    assert BAD_FILES[text] in str(refusal.value) and "\n" not in str(refusal.value)
