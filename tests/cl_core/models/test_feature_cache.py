import os
import signal
import subprocess
import sys

import pytest
import timm
import torch

from cl_core.data.cache import cache_folder
from cl_core.data.feature_cache import read_features, write_features
from cl_core.errors import InputError
from cl_core.models.adapters import BlockAdapters, Bottleneck
from cl_core.models.backbone import Backbone
from tests.cl_core.models.test_cpu_kernels import wide_backbone
from tests.tiny import assert_identical, learned, tiny_config

ROOT = os.fspath(__file__).rpartition("/tests/")[0]


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERENNIAL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each pass without prompts."""
    counts, run_blocks = [], Backbone._run_blocks

    def counting(self, tokens, prompt_for, adapters):
        counts.extend([] if prompt_for else [len(tokens)])
        return run_blocks(self, tokens, prompt_for, adapters)

    monkeypatch.setattr(Backbone, "_run_blocks", counting)
    return counts


@pytest.fixture
def wide_run(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *name, **options: create(*name, **options | {"depth": 2}))

    def run(recipe, **changes):
        small = {"backbone.name": "vit_tiny_patch16_224", "train.epochs": 1, "data.train_per_class": 3}
        learner = learned(tiny_config(small | changes, f"{recipe}/digits"))
        return learner.model.state_dict(), learner.progress.correct

    return run


@torch.no_grad()
def cached(backbone, images, **options):
    with backbone.caching():
        return backbone(images, **options)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_a_second_run_makes_no_pass_and_ends_as_one_without_the_cache(wide_run, passes, monkeypatch, precision):
    settings = {"train.precision": precision, "seed": 2, "data.classes": 10, "data.tasks": 2}
    wide_run("frozen", **settings | {"seed": 1})
    passes.clear()
    served = {recipe: wide_run(recipe, **settings) for recipe in ("frozen", "nearest-mean")}
    assert not passes
    monkeypatch.setenv("PERENNIAL_FEATURE_CACHE_GB", "0")
    for recipe, (state, correct) in served.items():
        plain_state, plain_correct = wide_run(recipe, **settings)
        assert_identical(state, plain_state)
        assert correct == plain_correct
    assert passes


def test_a_prompt_methods_test_queries_come_from_another_methods_pass(wide_run, passes):
    wide_run("nearest-mean")
    passes.clear()
    wide_run("coda-prompt", **{"method.blocks": 2, "method.components": 6})
    assert sum(passes) == 6 * 3  # the augmented images of its steps


def test_ranpacs_later_tasks_are_served(wide_run, passes):
    first, _ = wide_run("ranpac", **{"method.width": 50})
    passes.clear()
    second, _ = wide_run("ranpac", **{"method.width": 50})
    assert sum(passes) == 2 * (3 + 3 + 5)  # the first task's steps, statistics and test
    assert_identical(first, second)


def test_only_new_images_are_run(passes):
    backbone, images = wide_backbone(), torch.randn(5, 3, 48, 48)
    cached(backbone, images[1::2])
    found = cached(backbone, images)
    assert passes == [2, 3]
    assert torch.equal(found, backbone(images).detach())


CHANGES = {
    "weights": lambda backbone: backbone.vit.blocks[0].mlp.fc1.weight.data.mul_(2),
    "precision": lambda backbone: setattr(backbone, "bf16", True),
    "a layer's option": lambda backbone: setattr(backbone.vit.blocks[0].norm1, "eps", 1.0),
    "a hook": lambda backbone: backbone.vit.blocks[0].mlp.register_forward_hook(lambda _, __, output: -output),
    "a layer": lambda backbone: setattr(backbone.vit.blocks[0].mlp, "act", torch.nn.ReLU()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_backbone_gets_its_own_features(change):
    backbone, images = wide_backbone(), torch.randn(2, 3, 48, 48)
    before = cached(backbone, images)
    CHANGES[change](backbone)
    assert not torch.equal(after := cached(backbone, images), before)
    assert torch.equal(after, backbone(images).detach())


def test_each_adapter_and_place_gets_its_own_features():
    backbone, images = wide_backbone(), torch.randn(2, 3, 48, 48)
    adapter = Bottleneck(192, 4).requires_grad_(False).eval()
    for bias, place in [(0, "mlp"), (1, "mlp"), (1, "attention")]:
        adapter[-1].bias.copy_(bias * torch.arange(192.0))
        adapters = [BlockAdapters(**{place: adapter})]
        assert torch.equal(cached(backbone, images, adapters=adapters), backbone(images, adapters=adapters).detach())


@pytest.mark.parametrize("count", [1, 2, 3])
def test_an_adapted_images_features_do_not_depend_on_its_batch(count):
    backbone, images = wide_backbone(), torch.randn(24, 3, 48, 48)
    adapter = Bottleneck(192, 64).requires_grad_(False).eval()
    adapter[-1].weight.normal_()
    adapters = [BlockAdapters(mlp=adapter)] * backbone.depth
    few = cached(backbone, images[:count], adapters=adapters)
    assert torch.equal(few, backbone(images, adapters=adapters)[:count].detach())


def test_a_summary_without_a_name_is_not_cached():
    backbone, images, found = wide_backbone(), torch.randn(2, 3, 48, 48), []
    for token in range(4):
        with backbone.recording({0: lambda _, tokens, token=token: tokens[:, token]}) as recorded:
            cached(backbone, images)
        found.append(recorded[0].sum().item())
    assert len(set(found)) == 4


def test_the_oldest_entries_make_room(monkeypatch):
    monkeypatch.setenv("PERENNIAL_FEATURE_CACHE_GB", "0.001")
    for batch in range(30):
        write_features({bytes([batch, number]): bytes(10_000) for number in range(10)})
        assert (cache_folder() / "features.sqlite").stat().st_size <= 1_000_000
    assert list(read_features([bytes([0, 0]), bytes([25, 0]), bytes([29, 9])])) == [bytes([25, 0]), bytes([29, 9])]


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("PERENNIAL_FEATURE_CACHE_GB", "5GB")
    with pytest.raises(InputError, match="PERENNIAL_FEATURE_CACHE_GB is '5GB'"):
        write_features({b"key": b"value"})


@pytest.mark.parametrize("damage", [(b"value", b"vAlue"), (b"SQLite format", b"Something old")])
def test_damage_is_a_miss_and_heals(damage):
    write_features({b"key": b"a value"})
    file = cache_folder() / "features.sqlite"
    file.write_bytes(damage[1].join(file.read_bytes().rsplit(damage[0], 1)))
    assert read_features([b"key"]) == {}
    write_features({b"key": b"a value"})
    assert read_features([b"key"]) == {b"key": b"a value"}


def test_no_flipped_bit_in_the_files_structure_stops_a_run_or_the_cache():
    entry = {b"key": bytes(range(200, 250))}
    write_features(entry)
    whole = (file := cache_folder() / "features.sqlite").read_bytes()
    schema, row = whole.index(b"CREATE TABLE"), whole.index(entry[b"key"])
    for place in [*range(100), *range(schema - 30, schema + 80), *range(row - 45, row)]:
        for bit in (1, 128):
            file.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            assert read_features([b"key"]) in ({}, entry)
            for _ in range(2):  # the first may only find the damage
                write_features(entry | {b"new": b"value"})
            assert read_features([b"key", b"new"]) == entry | {b"new": b"value"}, (place, bit)


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "cache").write_text("a file in its place")
    backbone, images = wide_backbone(), torch.randn(2, 3, 48, 48)
    assert torch.equal(cached(backbone, images), backbone(images).detach())


WRITER = """
import itertools, sys
from cl_core.data.feature_cache import write_features
for batch in itertools.count():
    write_features({(key := f"{sys.argv[1]} {batch} {n}".encode()): key * 2000 for n in range(20)})
    print(batch, flush=True)
"""


def test_writers_side_by_side_that_are_killed_lose_nothing_that_they_had_written():
    start = {"cwd": ROOT, "stdout": subprocess.PIPE, "text": True}
    writers = {name: subprocess.Popen([sys.executable, "-c", WRITER, name], **start) for name in "ab"}
    keys = []
    for name, writer in writers.items():
        with writer:
            keys += [f"{name} {int(writer.stdout.readline())} 19".encode() for _ in range(5)]
            writer.send_signal(signal.SIGKILL)
    assert read_features(keys) == {key: key * 2000 for key in keys}
