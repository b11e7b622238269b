"""Says in words under which protocol a comparison ran, for a caption."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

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


def describe_protocol(entries: Sequence[Entry], results: Mapping[str, list[dict[str, Any]]]) -> str:
    """`results` has those of each entry's finished runs, by its label."""
    entries = sorted(entries, key=lambda entry: entry.needs_own_backbone)
    named = [(entry.shown(), _protocol_of(entry), results[entry.label]) for entry in entries]
    configs = [config for _, config, _ in named]
    tasks = max((len(run["tasks"]) for runs in results.values() for run in runs), default=0)
    precisions = [(name, run["precision"]) for name, _, runs in named for run in runs if run["precision"]]
    sentences = [
        _data(configs[0].data, tasks),
        _with_exceptions("Backbone", [(name, _backbone(config)) for name, config, _ in named]),
        _with_exceptions("Classifier", [(name, _classifier(config)) for name, config, _ in named]),
        _with_exceptions("Precision", precisions),
    ]
    untrained = [name for name, _, runs in named if runs and not any(any(run["steps"]) for run in runs)]
    trained = [config for name, config, _ in named if name not in untrained]
    own = []
    for what, found in (
        ("test pixels", set(map(_pixels, configs))),
        ("augmentation", set(map(_augmentation, trained))),
        ("training length", set(map(_length, trained))),
    ):
        if len(found) == 1:
            sentences.append(f"{what.capitalize()}: {found.pop()}.")
        elif found:
            own.append(what)
    sentences += [f"Each method's own: {', '.join(own)}."] if own else []
    sentences += [f"No gradient steps: {', '.join(untrained)}."] if untrained else []
    return " ".join(filter(None, sentences))


def _with_exceptions(what: str, described: list[tuple[str, str]]) -> str:
    """From (method, description) pairs: the commonest description, and the methods that have another."""
    methods: dict[str, list[str]] = {}
    for name, description in dict.fromkeys(described):
        methods.setdefault(description, []).append(name)
    if not methods:
        return ""
    usual, *others = sorted(methods, key=lambda description: -len(methods[description]))
    return f"{what}: {usual}" + "".join(f"; for {', '.join(methods[other])}, {other}" for other in others) + "."


def _protocol_of(entry: Entry) -> Config:
    """Resolved without the method, whose code may be elsewhere."""
    settings, keys = entry.settings | (entry.chosen or {}), (*PROTOCOL_KEYS, "classifier", "readout.")
    return resolve([Layer({key: value for key, value in settings.items() if key.startswith(keys)})])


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
    pooling = ", read at its class token" if backbone.pooling == "class-token" else ""
    return f"{_without_folder(backbone.name)}{weights} at {backbone.image_size} pixels{pooling}"


def _classifier(config: Config) -> str:
    if config.classifier == "own":
        return "the method's own"
    readout = config.readout
    kind = "a Gaussian classifier" if config.classifier == "gaussian" else "ridge regression"
    read = f"features of up to {count(readout.blocks, 'block')}" if readout.blocks else "the final features"
    copies = f" with {count(readout.copies, 'jittered view')} of each image" if readout.copies else ""
    return f"{kind} on {read}{copies}"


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
