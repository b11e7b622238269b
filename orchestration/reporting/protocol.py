"""Says in words under which protocol a comparison ran, for a caption."""

from collections.abc import Sequence
from pathlib import PurePath

from cl_core.data.settings import DataSettings
from orchestration.config.layers import PROTOCOL_KEYS, Layer
from orchestration.config.resolve import resolve
from orchestration.config.schema import Config
from orchestration.console.formats import count
from orchestration.storage.study_types import Entry

_DATA_SETS = {
    "cifar100": "CIFAR-100",
    "imagenet-r": "ImageNet-R",
    "imagenet-a": "ImageNet-A",
    "domainnet": "DomainNet",
    "core50": "CORe50",
    "cub200": "CUB-200",
    "stanford-cars": "Stanford Cars",
    "gtsrb": "GTSRB",
    "omniglot": "Omniglot",
}
_NORMALISATIONS = {
    "backbone": "the backbone's normalisation",
    "imagenet": "ImageNet's normalisation",
    "cifar100": "CIFAR-100's normalisation",
    "none": "no normalisation",
}


def describe_protocol(entries: Sequence[Entry], tasks: int) -> str:
    configs = [_protocol_of(entry) for entry in entries]
    by_backbone: dict[str, list[str]] = {}
    for entry, config in sorted(zip(entries, configs, strict=True), key=lambda pair: pair[0].needs_own_backbone):
        by_backbone.setdefault(_backbone(config), []).append(entry.shown())
    usual, *others = by_backbone
    exceptions = "".join(f"; for {', '.join(by_backbone[other])}, {other}" for other in others)
    sentences = [_data(configs[0].data, tasks), f"Backbone: {usual}{exceptions}."]
    own = []
    for what, describe in (("test pixels", _pixels), ("augmentation", _augmentation), ("training length", _length)):
        if len(found := set(map(describe, configs))) == 1:
            sentences.append(f"{what.capitalize()}: {found.pop()}.")
        else:
            own.append(what)
    return " ".join(sentences + ([f"Each method's own: {', '.join(own)}."] if own else []))


def _protocol_of(entry: Entry) -> Config:
    """Resolved without the method, whose code may be elsewhere."""
    settings = entry.settings | (entry.chosen or {})
    return resolve([Layer({key: value for key, value in settings.items() if key.startswith(PROTOCOL_KEYS)})])


def _data(data: DataSettings, tasks: int) -> str:
    details = [
        (data.split != "auto", f"split {data.split}"),
        (data.classes and not data.task_classes, f"{data.classes} classes"),
        (data.train_per_class, f"up to {data.train_per_class} training images a class"),
        (data.test_per_class, f"up to {data.test_per_class} test images a class"),
        (data.validation, f"{100 * data.validation:g}% of the training images held out"),
        (data.test_domains, f"tested on {', '.join(data.test_domains)}"),
        (data.first_task and not data.task_sizes, f"{data.first_task} {data.scenario} in the first task"),
        (data.shots, f"{data.shots} training images of each later class"),
        (data.long_tail, f"a long tail down to {100 * (data.long_tail or 0):g}%, {data.tail_order}"),
        (data.changed("phases", "disjoint_share", "blurry_share"), _blur(data)),
        (data.merge_classes, "classes of the same name merged"),
    ]
    stated = ", ".join(words for applies, words in details if applies)
    sources = (_DATA_SETS.get(source, _without_folder(source)) for source in data.sources)
    name = ", then ".join(sources) + (f" ({stated})" if stated else "")
    if data.scenario == "stream":
        return f"Online learning on a stream of {name}, tested {count(tasks, 'time')}."
    if data.scenario == "domains":
        return f"Domain-incremental learning on {name} in {count(tasks, 'task')}."
    return f"Class-incremental learning on {name} in {count(tasks, 'task')}, with {_class_order(data)}."


def _blur(data: DataSettings) -> str:
    return f"{count(data.phases, 'phase')}, N = {100 * data.disjoint_share:g}, M = {100 * data.blurry_share:g}"


def _class_order(data: DataSettings) -> str:
    if data.task_classes:
        return "each task's classes fixed"
    if data.class_order == "sorted":
        return "the classes in sorted order"
    seed = data.class_order_seed
    if data.class_order == "pilot":
        return "PILOT's class order" + ("" if seed is None else f" for seed {seed}")
    return "a class order drawn " + ("for each seed" if seed is None else f"with seed {seed}")


def _backbone(config: Config) -> str:
    backbone = config.backbone
    weights = "" if backbone.weights == "pretrained" else f" with {_without_folder(backbone.weights)} weights"
    return f"{_without_folder(backbone.name)}{weights} at {backbone.image_size} pixels"


def _pixels(config: Config) -> str:
    images, size = config.images, config.backbone.image_size
    side = round(size / images.centre_share)
    resized = f"to {side} by {side}" if images.resize == "stretch" else f"of the short side to {side}"
    cut = ", a centre crop" if side > size or images.resize == "short-side" else ""
    return f"a {images.interpolation} resize {resized}{cut} and {_NORMALISATIONS[images.normalize]}"


def _augmentation(config: Config) -> str:
    images = config.images
    crop = f"{images.crop_interpolation} crop of at least {100 * images.crop_area:g}%"
    return ", ".join(crop if name == "crop" else name for name in images.augment) or "none"


def _length(config: Config) -> str:
    train = config.train
    epochs = f"{count(train.epochs, 'epoch')} a task" + (
        f", {train.first_epochs} in the first," if train.first_epochs else ""
    )
    return f"{'one pass' if config.data.scenario == 'stream' else epochs} in batches of {train.batch_size}"


def _without_folder(name: str) -> str:
    """A paper should not show where its author keeps files."""
    return PurePath(name).name if PurePath(name).is_absolute() else name
