import pytest

import orchestration
from cl_core.errors import InputError
from orchestration.config import catalogue
from orchestration.config.catalogue import MethodPart, benchmarks, methods
from orchestration.config.layers import PROTOCOL_KEYS
from orchestration.config.resolve import load_config

TABLES = {"cifar100": (5, 10, 20, 50), "imagenet-r": (5, 10, 20, 50, 100), "domainnet": (10, 50, 100)}
LATER = {"cub200": (10,), "imagenet-a": (20,), "stanford-cars": (10,)}


def footing(recipe, *overrides):
    return {
        key: value for key, value in load_config(recipe, overrides).in_effect().items() if key.startswith(PROTOCOL_KEYS)
    }


@pytest.mark.parametrize("method", methods())
def test_every_method_has_every_benchmark_of_the_papers_tables(method):
    for source, counts in (TABLES | LATER).items():
        for count in counts:
            data = load_config(f"{method}/{source}-{count}").data
            assert (data.source, data.tasks) == (source, count)
    assert load_config(f"{method}/core50").data.scenario == "domains"


@pytest.mark.parametrize("method", [*methods(), *catalogue.bases()])
def test_a_method_part_names_only_benchmarks_that_exist(method):
    part = (methods() | catalogue.bases())[method]
    known = {name for benchmark in benchmarks().values() for name in (benchmark.name, benchmark.family)}
    assert {*part.benchmarks, *(part.published or ())} <= known


@pytest.mark.parametrize("benchmark", ["digits", "cifar100-laptop", "custom", "imagenet-r-10", "core50"])
def test_all_methods_can_stand_on_one_footing(benchmark):
    switch = ["footing=common"] if benchmarks()[benchmark].part.papers else []
    free = [name for name in methods() if not any(p.requires for p in catalogue.find_recipe(f"{name}/digits").lineage)]
    assert all(footing(f"{name}/{benchmark}", *switch) == footing(f"cpg/{benchmark}", *switch) for name in free)


def test_each_method_follows_its_own_paper():
    def settings(recipe):
        config = load_config(recipe)
        data, train = config.data, config.train
        tag = config.backbone.name.partition(".")[2]
        return tag, data.split, data.class_order, config.images.normalize, train.epochs, train.batch_size, train.lr

    assert settings("cpg/imagenet-r-10") == ("augreg_in21k", "imagenet-r-cpg", "shuffled", "backbone", 100, 360, 0.01)
    evoprompt_s = ("augreg_in21k_ft_in1k", "imagenet-r-evoprompt", "sorted", "none", 50, 64, 0.005)
    assert settings("linear-probe/imagenet-r-10") == evoprompt_s
    assert [load_config(f"cpg/{name}-10").method.top_k for name in TABLES] == [4, 4, 16]
    assert [load_config(f"vpt/{name}-10").method.temperature for name in TABLES] == [28, 30, 30]


@pytest.mark.parametrize("method", ["finetune", "nearest-mean"])
@pytest.mark.parametrize("benchmark", ["digits", "cifar100-laptop"])
def test_evoprompts_baselines_do_not_inherit_its_settings_for_short_tasks(method, benchmark):
    short, paper = (load_config(f"{method}/{name}") for name in (benchmark, "cifar100-10"))
    assert (short.method, short.train.lr) == (paper.method, paper.train.lr)


def test_evoprompts_paper_recipes_have_the_published_settings():
    for benchmark in ("cifar100-10", "imagenet-r-10", "core50"):
        config = load_config(f"evoprompt/{benchmark}")
        own = config.method
        assert (config.train.lr, own.temperature, own.memory_lr_scale) == (0.005, 1, 1)
        assert (own.length, own.lambda_base, own.attribution_strength) == (5, 0.5, 1)


def test_the_later_benchmarks_have_pilot_s_order_whatever_the_method_s_paper_does():
    for recipe in ("cpg/cub200-10", "evoprompt/imagenet-a-20", "linear-probe/stanford-cars-10"):
        assert load_config(recipe).data.class_order == "pilot"
        assert load_config(recipe, ["data.class_order=sorted"]).data.class_order == "sorted"
    with pytest.raises(InputError, match=r"class_order_seed would be ignored, because data.class_order is sorted"):
        load_config("evoprompt/cifar100-10", ["data.class_order_seed=1"])


def test_the_common_footing_keeps_the_method_s_rate_and_the_user_s_overrides():
    config = load_config("linear-probe/cifar100-10", ["train.epochs=3", "footing=common"])
    assert (config.train.lr, config.train.epochs, config.train.batch_size) == (0.005, 3, 128)


@pytest.mark.parametrize("method", ["l2p", "evoprompt", "sd-lora", "slca"])
def test_pilots_footing_replaces_checkpoint_pixels_and_class_order_and_keeps_the_training(method):
    own, pilot, other = (
        load_config(f"{name}/imagenet-r-10", [f"footing={choice}"])
        for name, choice in ((method, "paper"), (method, "pilot"), ("cpg", "pilot"))
    )
    assert (pilot.data, pilot.images, pilot.backbone) == (other.data, other.images, other.backbone)
    assert (pilot.data.class_order, pilot.data.class_order_seed, pilot.images.normalize) == ("pilot", None, "none")
    assert pilot.backbone.name == "vit_base_patch16_224.augreg_in21k_ft_in1k"
    assert (pilot.train, pilot.method) == (own.train, own.method)


def test_pilots_footing_yields_to_a_required_backbone_and_to_the_user():
    config = load_config("clip-cpg/cifar100-10", ["data.class_order=sorted", "footing=pilot"])
    assert config.backbone.name.startswith("open_clip:")
    assert (config.images.normalize, config.images.centre_share) == ("backbone", 0.875)
    assert config.data.class_order == "sorted"


def test_the_footing_cannot_be_swept():
    with pytest.raises(InputError, match="cannot be swept"):
        orchestration.sweep("cpg/digits", grid={"footing": ["paper", "common"]}, no_ray=True)


def test_a_part_beats_the_one_it_extends_and_keeps_what_it_requires(monkeypatch):
    variant = MethodPart(
        description="",
        extends="cpg",
        settings={"method": {"temperature": 2}, "images": {"normalize": "none"}},
        benchmarks={"domainnet": {"train": {"lr": 3}}, "domainnet-50": {"inferred": {"train": {"lr": 4}}}},
        requires={"backbone": {"name": "own"}},
    )
    monkeypatch.setitem(methods(), "variant", variant)
    ten, fifty, digits = (load_config(f"variant/{name}") for name in ("domainnet-10", "domainnet-50", "digits"))
    assert (ten.method.temperature, ten.method.top_k, ten.train.lr, fifty.train.lr) == (2, 16, 3, 4)
    assert (ten.images.normalize, digits.images.normalize) == ("none", "backbone")
    assert digits.backbone.name == load_config("variant/core50", ["footing=common"]).backbone.name == "own"
