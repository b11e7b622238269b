"""Each benchmark from small archives in its official layout."""

import io
import os
import pickle
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from cl_core.data.benchmarks import (
    cifar100,
    core50,
    cub200,
    domainnet,
    grocery,
    gtsrb,
    imagenet_a,
    imagenet_r,
    omniglot,
    stanford_cars,
)
from cl_core.data.benchmarks.archives import digest_of_files
from cl_core.data.progress import unreported
from cl_core.data.scenario import load_scenario
from cl_core.data.table import TEST, TRAIN
from cl_core.errors import InputError
from orchestration.config.resolve import load_config
from tests.image_files import (
    contents,
    pixels_of,
    places,
    png,
    scenario_of,
    sizes,
    write_file,
    write_images,
    write_shard,
)
from tests.shared_data import shared

pytestmark = pytest.mark.usefixtures("server")
WORDNET_IDS = ["n01443537", "n01484850"]
RENDITIONS = [f"{wordnet_id}/art_{number}.jpg" for wordnet_id in WORDNET_IDS for number in range(10)]


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def zipped(paths, texts=(), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", compression) as opened:
        for path, content in ({path: png(path) for path in paths} | dict(texts)).items():
            opened.writestr(path, content)
    return archive.getvalue()


def of_recipe(recipe, **data):
    config = load_config(recipe, {"data": data})
    return load_scenario(config.data, config.seed)


def cifar_pickles(splits):
    """From (class, file name, pixels) by split."""
    classes = sorted({label for label, _, _ in splits["train"]})
    parts = {"meta": {"fine_label_names": classes}}
    for split, rows in splits.items():
        parts[split] = {
            "fine_labels": [classes.index(label) for label, _, _ in rows],
            "filenames": [name for _, name, _ in rows],
            "data": np.stack([pixels.transpose(2, 0, 1).ravel() for _, _, pixels in rows]),
        }
    return {f"cifar-100-python/{name}": pickle.dumps(part, protocol=2) for name, part in parts.items()}


@pytest.fixture
def cifar(server, monkeypatch):
    def publish(splits):
        archive = server.publish(cifar100.ARCHIVE.name, tarred(cifar_pickles(splits), "w:gz"))
        monkeypatch.setattr(cifar100, "ARCHIVE", archive)

    names = {"train": ["b2", "a3", "a1", "b1", "a2"], "test": ["b9", "a9"]}
    publish({split: [(name[0], name, pixels_of(name, 32)) for name in names[split]] for split in names})
    return publish


def test_cifar_gives_each_class_s_first_images_by_file_name(server, cifar):
    expected = {"train": ["a1", "a2", "b1", "b2"], "test": ["a9", "b9"]}
    assert contents(scenario_of("cifar100", train_per_class=2)) == [
        {split: [(name[0], pixels_of(name, 32).tobytes()) for name in names] for split, names in expected.items()}
    ]
    shutil.rmtree("cache/downloads")
    assert sizes(scenario_of("CIFAR100"), "train") == [5] and len(server.asked) == 1


def test_cifar_and_its_parquet_sample_give_the_same_images(cifar):
    splits = {}
    for split in ("train", "test"):
        table = pq.read_table(shared("cifar100-sample") / f"{split}.parquet", filters=[("label", "<", "baby")])
        pq.write_table(table, write_file(f"sample/{split}.parquet", b""))
        splits[split] = [
            (row["label"], row["image"]["path"], np.array(Image.open(io.BytesIO(row["image"]["bytes"]))))
            for row in table.to_pylist()[::-1]
        ]
    cifar(splits)
    official, sample = (
        of_recipe("cpg/cifar100-laptop", source=source, classes=2, tasks=1) for source in ("cifar100", "sample")
    )
    assert contents(official) == contents(sample) and sizes(sample, "train") == [200]


@pytest.mark.parametrize("source", ["packed", "packed/cifar-100-python.tar.gz", "mine", "mine/cifar-100-python"])
def test_a_copy_of_cifar_is_used_without_a_download(server, cifar, source):
    archive = write_file(f"packed/{cifar100.ARCHIVE.name}", server.files[cifar100.ARCHIVE.name])
    shutil.unpack_archive(archive, "mine", filter="data")
    own = contents(scenario_of(source))
    assert not server.asked
    shutil.rmtree("cache")
    assert own == contents(scenario_of("cifar100"))


@pytest.mark.parametrize("damaged", [None, "images.bin", "offsets.npy", "index.json"])
def test_cifar_in_a_cache_without_seals_is_fetched_again_only_if_it_is_damaged(server, cifar, damaged):
    before = contents(scenario_of("cifar100"))
    shutil.rmtree("cache/downloads")
    (seal,) = Path("cache/packed").glob("*/.seal")
    seal.unlink()
    if damaged:
        os.truncate(seal.with_name(damaged), 100)
    assert contents(scenario_of("cifar100")) == before and len(server.asked) == (2 if damaged else 1)


def test_a_pickle_that_is_not_cifar_runs_no_code():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    for name in ("train", "test", "meta"):
        write_file(f"mine/{name}", pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="is not CIFAR-100"):
        scenario_of("mine")
    assert not Path("made").exists()


@pytest.fixture
def renditions(server, monkeypatch):
    files = {f"imagenet-r/{path}": png(path) for path in reversed(RENDITIONS)} | {"imagenet-r/README.txt": b""}
    monkeypatch.setattr(imagenet_r, "ARCHIVE", server.publish("imagenet-r.tar", tarred(files)))
    for split, paths in {"train": RENDITIONS[2:-1], "test": [*RENDITIONS[:2], RENDITIONS[-1]]}.items():
        published = server.publish(imagenet_r.LISTS[split].name, "\n".join(paths).encode())
        monkeypatch.setitem(imagenet_r.LISTS, split, published)
    names = server.publish(imagenet_r.NAMES.name, b"n01443537 goldfish\nn01484850 great_white_shark\n")
    monkeypatch.setattr(imagenet_r, "NAMES", names)


def held_out_renditions(scenario):
    return {place.rpartition("imagenet-r/")[2] for place in places(scenario, scenario.tasks[0].rows["test"])}


def test_imagenet_r_follows_cpg_s_lists(renditions):
    scenario = of_recipe("cpg/imagenet-r-10", tasks=1, class_order="sorted")
    assert held_out_renditions(scenario) == {*RENDITIONS[:2], RENDITIONS[-1]}
    assert (scenario.class_names, scenario.class_texts) == (WORDNET_IDS, ["goldfish", "great white shark"])


def test_evoprompt_s_split_is_torch_s_seeded_random_split_and_needs_no_lists(server, renditions):
    scenario = of_recipe("linear-probe/imagenet-r-10", tasks=1)
    _, test = torch.utils.data.random_split(RENDITIONS, [16, 4], torch.Generator().manual_seed(42))
    assert held_out_renditions(scenario) == set(test) and server.asked == [("imagenet-r.tar", 0)]
    assert scenario.class_texts == ["goldfish", "great white shark"]


@pytest.mark.parametrize("source", ["packed", "packed/imagenet-r.tar", "mine", "mine/imagenet-r"])
def test_a_copy_of_imagenet_r_is_the_same_data_as_the_download(server, renditions, source):
    for name, content in server.files.items():
        write_file(f"packed/{name}", content)
    shutil.unpack_archive("packed/imagenet-r.tar", "mine", filter="data")
    own = of_recipe("cpg/imagenet-r-10", tasks=1, source=source)
    assert len(server.asked) == (0 if source.startswith("packed") else 3)
    assert own.table.fingerprint == of_recipe("cpg/imagenet-r-10", tasks=1).table.fingerprint


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 50)])
def test_a_damaged_unpacked_benchmark_is_unpacked_again(renditions, damage):
    before = of_recipe("linear-probe/imagenet-r-10", tasks=1)
    damage(Path(before.table.images.where(3)))
    assert of_recipe("linear-probe/imagenet-r-10", tasks=1).table.fingerprint == before.table.fingerprint


def test_other_images_are_not_taken_for_a_benchmark(server):
    write_file("photos/cat/0.jpg", png("cat"))
    with pytest.raises(InputError, match=r"neither imagenet-r.tar nor .* set data.split=auto"):
        of_recipe("cpg/imagenet-r-10", source="photos")
    assert not server.asked


def test_domainnet_unpacks_only_the_listed_images_and_orders_classes_as_the_lists_do(server, monkeypatch):
    numbers = {"pickup_truck": 0, "axe": 1}

    def path_of(domain, name, n):
        return f"{domain}/{name}/" + (
            f"642223821343948{n}.png" if domain == "quickdraw" else f"{domain}_221_{n:06}.jpg"
        )

    for domain in list(domainnet.ARCHIVES):
        paths = [path_of(domain, name, n) for name in [*numbers, "unlisted"] for n in range(3)]
        monkeypatch.setitem(domainnet.ARCHIVES, domain, server.publish(f"{domain}.zip", zipped(paths)))
    for n, split in enumerate(["train", "test"]):
        lines = [f"{path_of(d, name, n)} {number}\n" for d in domainnet.ARCHIVES for name, number in numbers.items()]
        monkeypatch.setitem(domainnet.LISTS, split, server.publish(f"{split}.txt", "".join(lines).encode()))
    scenario = of_recipe("cpg/domainnet-10", tasks=2, class_order="sorted")
    assert scenario.class_texts == ["pickup truck", "axe"]
    assert sizes(scenario, "train") == sizes(scenario, "test") == [6, 6]
    assert len(list(Path("cache").rglob("*.[jp][pn]g"))) == 24
    for domain in domainnet.ARCHIVES:
        shutil.unpack_archive(f"cache/downloads/{domain}.zip", "mine/real" if domain == "real" else "mine")
    own = of_recipe("cpg/domainnet-10", tasks=2, class_order="sorted", source="mine")
    assert contents(own) == contents(scenario) and "/mine/" in own.table.images.where(0)


def test_core50_trains_on_eight_sessions_and_tests_on_three(server, monkeypatch):
    paths = [f"core50_128x128/s{s}/o{o}/C_{s:02d}_{o:02d}_000.png" for s in range(1, 12) for o in (1, 2, 10)]
    monkeypatch.setattr(core50, "ARCHIVE", server.publish("core50_128x128.zip", zipped(paths), "md5"))
    scenario = of_recipe("linear-probe/core50")
    assert [task.name for task in scenario.tasks] == ["s1", "s2", "s4", "s5", "s6", "s8", "s9", "s11"]
    assert (scenario.class_names, sizes(scenario, "train")) == (["o1", "o2", "o10"], [3] * 8)
    test = scenario.tasks[0].rows["test"]
    assert {place.split("/")[-3] for place in places(scenario, test)} == {"s3", "s7", "s10"}
    assert all(task.rows["test"] is test for task in scenario.tasks)
    shutil.unpack_archive("cache/downloads/core50_128x128.zip", "mine")
    assert contents(of_recipe("linear-probe/core50", source="mine")) == contents(scenario)


BIRDS = [f"{name}/{name[4:]}_000{n}_796097.jpg" for name in ("017.Cardinal", "002.Laysan_Albatross") for n in range(3)]


@pytest.fixture
def birds(server, monkeypatch):
    files = {f"images/{path}": png(path) for path in BIRDS}
    files["images.txt"] = "".join(f"{number} {path}\n" for number, path in enumerate(BIRDS, 1)).encode()
    files["train_test_split.txt"] = b"6 0\n1 0\n2 1\n3 1\n4 1\n5 1\n"
    archive = tarred({f"CUB_200_2011/{name}": file for name, file in files.items()} | {"attributes.txt": b""}, "w:gz")
    monkeypatch.setattr(cub200, "ARCHIVE", server.publish(cub200.ARCHIVE.name, archive))
    shutil.unpack_archive(write_file("packed/CUB_200_2011.tgz", archive), "mine", filter="data")


def test_cub_follows_its_official_list_in_a_download_and_in_any_copy(server, birds):
    copies = ["packed", "packed/CUB_200_2011.tgz", "mine", "mine/CUB_200_2011"]
    own = [contents(of_recipe("cpg/cub200-10", tasks=1, class_order="sorted", source=source)) for source in copies]
    assert not server.asked
    shutil.rmtree("cache")
    scenario = of_recipe("cpg/cub200-10", tasks=1, class_order="sorted")
    tested = [place.rpartition("images/")[2] for place in places(scenario, scenario.tasks[0].rows["test"])]
    assert tested == [BIRDS[5], BIRDS[0]] and sizes(scenario, "train") == [4]
    assert scenario.class_texts == ["Laysan Albatross", "Cardinal"] and own == [contents(scenario)] * 4


@pytest.mark.parametrize("content", [b"", b"1\n", b"1 0\n", b"\xff", b"1 0\n2 1\n3 1\n4 1\n5 1\n6 yes"])
def test_a_damaged_list_of_cub_is_named(birds, content):
    write_file("mine/CUB_200_2011/train_test_split.txt", content)
    with pytest.raises(InputError, match=r"train_test_split.txt should"):
        of_recipe("cpg/cub200-10", tasks=1, source="mine")


def test_imagenet_a_tests_every_seed_on_the_same_fifth_of_each_class(server, monkeypatch):
    counts = dict(zip(WORDNET_IDS, (10, 3), strict=True))
    paths = [f"{name}/0.00{n}_digital clock _ ox_0.86.jpg" for name, count in counts.items() for n in range(count)]
    files = {f"imagenet-a/{path}": png(path) for path in paths} | {"imagenet-a/README.txt": b""}
    monkeypatch.setattr(imagenet_a, "ARCHIVE", server.publish("imagenet-a.tar", tarred(files), "md5"))
    data = load_config("cpg/imagenet-a-10", {"data": {"tasks": 2, "class_order": "sorted"}}).data
    one, two = (load_scenario(data, seed) for seed in (1, 2))
    assert (sizes(one, "train"), sizes(one, "test")) == ([8, 2], [2, 1]) and contents(one) == contents(two)
    assert one.class_texts == ["goldfish", "great white shark"] and not one.table.notes


def test_stanford_cars_is_its_four_shards_in_a_download_and_in_a_copy(server, monkeypatch):
    models = ["Volvo 240 Sedan 1993", "Ram C/V Cargo Van Minivan 2012"]
    names = [shard.name for shard in stanford_cars.SHARDS]
    for name in [*names, "contrast-00000-of-00001.parquet"]:
        write_shard(f"mine/data/{name}", [1, 0, 0] if "train" in name else [0, 1], models)
    monkeypatch.setattr(stanford_cars, "SHARDS", [server.publish(n, Path("mine/data", n).read_bytes()) for n in names])

    def cars(**data):
        return of_recipe("cpg/stanford-cars-10", tasks=2, first_task=1, class_order="sorted", **data)

    scenario = cars()
    assert (scenario.class_names, sizes(scenario, "train"), sizes(scenario, "test")) == (models, [4, 2], [2, 2])
    assert contents(cars(source="mine")) == contents(cars()) == contents(scenario) and len(server.asked) == 4
    write_file(f"cache/downloads/{names[0]}", b"damaged")
    with pytest.raises(InputError, match="does not have the checksum"):
        cars()
    Path("mine/data", names[1]).unlink()
    with pytest.raises(InputError, match="lacks some of"):
        cars(source="mine")


def file_names(scenario, split):
    return [place.rpartition("/")[2] for place in places(scenario, scenario.tasks[0].rows[split])]


@pytest.fixture
def groceries(server, monkeypatch):
    folders = [f"{split}/Fruit/{name}" for split in ("train", "val", "test") for name in ("Apple/Pink-Lady", "Avocado")]
    folders += ["train/Vegetables/Brown-Cap-Mushroom", "test/Vegetables/Mushroom/Brown-Cap-Mushroom"]
    folders += ["iconic-images-and-descriptions/Fruit/Avocado"]
    paths = [f"GroceryStoreDataset-{grocery.COMMIT}/dataset/{folder}/{n}.jpg" for folder in folders for n in range(3)]
    checksum = f"files:{digest_of_files(write_file('first.zip', zipped(paths)))}"
    published = server.publish(grocery.ARCHIVE.name, zipped(paths[::-1], compression=zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(grocery, "ARCHIVE", replace(published, checksum=checksum, size=None))
    return paths


def test_grocery_has_its_official_split_however_its_commit_is_compressed(groceries):
    scenario = scenario_of("grocery")
    assert scenario.class_names == ["Avocado", "Brown-Cap-Mushroom", "Pink-Lady"] and not scenario.table.notes
    for split, rows in scenario.tasks[0].rows.items():
        assert len(rows) == 9 and all(f"/dataset/{split}/" in place for place in places(scenario, rows))


@pytest.mark.parametrize("altered", [lambda paths: zipped(paths, {paths[0]: png("other")}), lambda _: b"<html>"])
def test_an_archive_with_other_files_is_discarded(server, groceries, altered):
    server.files[grocery.ARCHIVE.name] = altered(groceries)
    with pytest.raises(InputError, match="wrong checksum"):
        scenario_of("grocery")


def test_a_folder_with_the_name_of_one_of_the_suite_is_the_user_s_own(server):
    write_images("grocery", ["milk", "tea"])
    assert scenario_of("grocery").class_names == ["milk", "tea"] and not server.asked


def test_the_first_images_of_gtsrb_show_many_physical_signs(server, monkeypatch):
    frames = [f"{sign:05}_{frame:05}.ppm" for sign in range(5) for frame in range(10)]
    train = [f"GTSRB/Final_Training/Images/{label}/{frame}" for label in ("00000", "00016") for frame in frames]
    test = [f"GTSRB/Final_Test/Images/0000{number}.ppm" for number in range(3)]
    answers = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r\n"
    answers += "".join(f"0000{n}.ppm;53;54;6;5;48;49;{label}\r\n" for n, label in enumerate([16, 0, 16]))
    archives = {
        "TRAINING_IMAGES": zipped(train, {"GTSRB/Final_Training/Images/00000/GT-00000.csv": ""}),
        "TEST_IMAGES": zipped(test, {"GTSRB/Final_Test/Images/GT-final_test.test.csv": ""}),
        "TEST_LABELS": zipped([], {"GT-final_test.csv": answers}),
    }
    for key, archive in archives.items():
        monkeypatch.setattr(gtsrb, key, server.publish(getattr(gtsrb, key).name, archive, "md5"))
    scenario = scenario_of("gtsrb", train_per_class=10)
    assert scenario.class_names == ["00000", "00016"] and sizes(scenario, "train") == [20]
    assert len({name[:5] for name in file_names(scenario, "train")[:10]}) >= 4
    tested = zip(file_names(scenario, "test"), scenario.labels[scenario.tasks[0].rows["test"]], strict=True)
    assert dict(tested) == {"00000.ppm": 1, "00001.ppm": 0, "00002.ppm": 1}
    monkeypatch.setenv("PERENNIAL_CACHE", str(Path("elsewhere").absolute()))
    again = scenario_of("gtsrb", seed=7, train_per_class=10)
    assert contents(again) == contents(scenario) and again.table.fingerprint == scenario.table.fingerprint


def test_omniglot_tests_on_the_last_five_drawers(server, monkeypatch):
    folders = [f"images_background_small1/{alphabet}/character01" for alphabet in ("Early_Aramaic", "Greek")]
    paths = [f"{folder}/0394_{drawer:02}.png" for folder in folders for drawer in range(1, 21)]
    monkeypatch.setattr(omniglot, "ARCHIVE", server.publish(omniglot.ARCHIVE.name, zipped(paths)))
    scenario = scenario_of("omniglot")
    assert scenario.class_names == ["Early_Aramaic_character01", "Greek_character01"]
    assert sorted(file_names(scenario, "test")) == sorted([f"0394_{drawer}.png" for drawer in range(16, 21)] * 2)
    assert sizes(scenario, "train") == [30]


@pytest.mark.parametrize("benchmark", ["cub200-10", "imagenet-a-10", "imagenet-r-10", "stanford-cars-10"])
def test_pilot_s_folders_are_used_only_when_its_split_is_named(server, benchmark):
    for split, count in (("train", 3), ("test", 1)):
        write_images("mine", [f"{split}/{name}" for name in ("017.Cardinal", "n01443537")], count)
    data = {"tasks": 1, "first_task": None, "class_order": "sorted"}
    scenario = of_recipe(f"cpg/{benchmark}", **data, source="mine", split="pilot")
    assert contents(scenario) == contents(scenario_of("mine")) and scenario.class_texts == ["Cardinal", "goldfish"]
    with pytest.raises(InputError, match=r"set data.split=pilot"):
        of_recipe(f"cpg/{benchmark}", **data, source="mine")
    with pytest.raises(InputError, match="which has no download"):
        of_recipe(f"cpg/{benchmark}", **data, split="pilot")
    assert not server.asked


@pytest.mark.parametrize(("benchmark", "train", "test"), [(imagenet_r, 24_000, 6_000), (domainnet, 47_532, 20_450)])
def test_the_authors_lists_have_our_checksums_and_the_papers_counts(benchmark, train, test):
    shutil.copytree(shared("splits"), "mine", copy_function=shutil.copyfile)
    Path("mine").chmod(0o700)
    listed = Path("mine", benchmark.LISTS["test"].name).read_text().split()
    one_per_folder = {path.partition("/")[0]: path for path in listed if "/" in path}.values()
    files = [write_file(Path("mine", path).absolute(), b"") for path in one_per_folder]
    table = benchmark.read(Path("mine").absolute(), unreported)
    assert set(map(str, files)) <= set(map(table.images.where, range(len(table.labels))))
    assert (len(table.class_names), (table.splits == TRAIN).sum(), (table.splits == TEST).sum()) == (200, train, test)
    assert len(table.class_texts) == (200 if benchmark is imagenet_r else 0)
