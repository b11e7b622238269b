"""Which images are used, how they are cut into tasks and splits, and how each is prepared."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cl_core.data.pixel_ranges import KINDS, PixelRanges
from cl_core.settings import LOCAL_PATH, NEVER, Settings, at_most

PublishedSplit = Literal[
    "auto",
    "imagenet-r-cpg",
    "imagenet-r-evoprompt",
    "domainnet-cpg",
    "core50",
    "cub200-official",
    "imagenet-a-drawn",
    "stanford-cars-official",
    "pilot",
]
HIDDEN_PATH = "(local)"
"""Stands in for a path in a model's settings."""
_MOST_TASKS, _MOST_CLASSES = 100_000, 1_000_000
_TaskCount = Annotated[int, Field(gt=0, le=_MOST_TASKS)]
_ClassCount = Annotated[int, Field(gt=0, le=_MOST_CLASSES)]
_ImageCount = Annotated[int, Field(gt=0, le=1_000_000_000)]
_ALWAYS_STORED = {"source", "split", "folders", "label_column", "unreadable", "scenario", "test_domains", "split_seed"}
"""Only a run's or a model's record spells out all of these."""


class DataSettings(Settings):
    # The data's fingerprint decides whether a run may resume, so the data is free to move. It covers `white_level` too.
    source: Annotated[str | list[str], NEVER, LOCAL_PATH] = "digits"
    """A folder of images, a CSV, TSV or JSON Lines manifest, Parquet files, or `digits`, `cifar100`, `imagenet-r`,
    `domainnet`, `core50`, `cub200`, `imagenet-a`, `stanford-cars`, `grocery`, `gtsrb` or `omniglot`. A list of them,
    such as `[grocery, gtsrb]`, is learned in that order."""
    merge_classes: bool = False
    """Whether classes that have the same name in several sources are one class."""
    split: PublishedSplit = "auto"
    """A benchmark's split. With one, a `source` that is a path is a copy of that benchmark. `pilot` is a copy's own
    `train/` and `test/` folders."""
    folders: str = "auto"
    """What the levels of a folder of images mean, such as `split/domain/class`. `*` is a level that means nothing,
    and `**` any number of them."""
    label_column: str = "auto"
    """The column of a manifest, a `metadata.csv` or a Parquet file that holds the class. In a list without a
    header, its number."""
    white_level: Annotated[Annotated[float, Field(ge=1e-12, le=1e18)] | Literal["auto", "per-image"], NEVER] = "auto"
    """The value that is white in 16-bit and float images. `auto` chooses one range from the training images, which
    the model keeps. `per-image` guesses it for each image, as runs that were stored without this setting do."""
    unreadable: Literal["refuse", "skip"] = "refuse"
    """What happens to images that cannot be read."""
    scenario: Literal["classes", "domains", "stream"] = "classes"
    """Each task brings new `classes`, or the same classes in new `domains`. A `stream` is Si-Blurry: one pass over
    images whose classes come and go, cut into equally long tasks that say nothing about them."""
    domains: Annotated[list[str], at_most(_MOST_TASKS)] = Field(default=[])
    """Train on these domains only, in this order."""
    test_domains: Annotated[list[str], at_most(_MOST_TASKS)] = Field(default=[])
    """Test on all images of these domains, and train on the others."""
    tasks: _TaskCount | Literal["auto"] = 5
    """How many tasks the classes or domains are divided into. 1 is joint training. `auto` is a manifest's own
    tasks, or one for each source or domain, or else 5 if that leaves each task two classes. A stream is tested after
    each task, and its `auto` is one for every 1,000 images, but at least 10."""
    first_task: _ClassCount | None = None
    """The classes (or domains) in the first task. The rest are divided evenly among the other tasks."""
    task_sizes: Annotated[list[_ClassCount], at_most(_MOST_TASKS)] = Field(default=[])
    """The number of classes (or domains) in each task."""
    task_classes: Annotated[list[Annotated[list[str], Field(min_length=1)]], at_most(_MOST_TASKS)] = Field(default=[])
    """Each task's classes by name, such as `[[cat, dog], [fox, owl]]`."""
    classes: _ClassCount | None = None
    """Use only this many classes, from the start of the class order; of each source, where there are several."""
    class_order: Literal["shuffled", "sorted", "pilot"] = "shuffled"
    """`shuffled` as CPG does, in the source's own `sorted` order, or shuffled as `pilot` and most papers since do."""
    class_order_seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """The seed of the class order alone. None is `seed` for `shuffled`, and 1993 for `pilot`."""
    train_per_class: _ImageCount | None = None
    """The most training images of a class, taken by file name (in a fixed shuffle for `grocery`, `gtsrb` and
    `omniglot`); per domain where tasks are domains, and per task or source where a class is in several."""
    test_per_class: _ImageCount | None = None
    """The same for test images."""
    shots: _ImageCount | None = None
    """Few-shot sessions: each class of the tasks after the first has so many training images, drawn at random."""
    long_tail: Annotated[float, Field(gt=0, lt=1)] | None = None
    """ρ: class c of C keeps a random ρ^(c / (C − 1)) of the training images that the largest class has."""
    tail_order: Literal["ordered", "shuffled"] = "ordered"
    """Whether the classes get rarer along the class order, or in a random one."""
    phases: _TaskCount = 5
    """The hidden tasks of a stream. Each class belongs to one, and random cut points decide how many each has."""
    disjoint_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Si-Blurry's N: the share of the classes whose images all stay in their own phase. The others are blurry."""
    blurry_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    """Si-Blurry's M: the share of the blurry classes' images that is pooled and dealt back to the phases."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each class's training images that is held out to choose between runs. Sweeps default to 0.1."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of each class that becomes the test split, where the source has none."""
    split_seed: Annotated[int, Field(ge=0, le=2**64)] = 0
    """The seed of that split. It is separate from `seed`, so that all seeds are tested on the same images."""
    learn_all: bool = False
    """For a model to use, as `perennial train` makes: it learns every image outside the source's own test split.
    `test_share` of them, chosen by their pixels, train no weight. They calibrate the classifier and, where the source
    has no test split, test it before it learns them. It needs `tasks=1` and a closed-form classifier."""

    @field_validator("source")
    @classmethod
    def _one_source_is_no_list(cls, source: str | list[str]) -> str | list[str]:
        if isinstance(source, list) and not (source and all(name.strip() for name in source)):
            raise ValueError("a source, or a list of sources with no gap in it")
        return source[0] if isinstance(source, list) and len(source) == 1 else source

    @model_validator(mode="before")
    @classmethod
    def _listed_tasks_are_counted(cls, values: Any) -> Any:
        listed = isinstance(values, dict) and (values.get("task_classes") or values.get("task_sizes"))
        return values | {"tasks": len(listed)} if isinstance(listed, list | tuple) and listed else values

    @model_validator(mode="before")
    @classmethod
    def _stored_runs_keep_their_scaling(cls, values: Any) -> Any:
        is_stored = isinstance(values, dict) and values.keys() >= _ALWAYS_STORED
        return {"white_level": "per-image"} | values if is_stored else values

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        if self.task_classes and self.scenario == "domains":
            raise ValueError("data.task_classes gives each task its own classes, which data.scenario=domains does not")
        if self.scenario == "stream" and (own := self.changed("task_classes", "task_sizes", "first_task", "shots")):
            raise ValueError(f"data.{own[0]} shapes tasks, and a stream draws its own. Remove it, or set it to null")
        if self.scenario == "domains" and self.shots:
            raise ValueError("data.shots is for new classes, which data.scenario=domains has none of. Remove it")
        if self.scenario == "domains" and len(self.sources) > 1 and not self.merge_classes:
            raise ValueError("Sources can be domains only if they share their classes. Set data.merge_classes=true")
        lists = {
            "data.source": [source for source in self.sources if source != HIDDEN_PATH],
            "data.task_classes": [name for task in self.task_classes for name in task],
            "data.domains and data.test_domains": [*self.domains, *self.test_domains],
        }
        for keys, names in lists.items():
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{twice[0]!r} stands twice in {keys}. Remove one")
        return self

    def ignored(self) -> dict[str, str]:
        by_order = ["first_task", "task_sizes", "classes", "class_order", "class_order_seed"]
        cases = [
            (self.task_sizes, ["first_task"], "data.task_sizes lists the tasks"),
            (self.class_order == "sorted", ["class_order_seed"], "data.class_order is sorted"),
            (self.task_classes, by_order, "data.task_classes lists the tasks"),
            (len(self.sources) == 1, ["merge_classes"], "data.source is no list"),
            (not self.long_tail, ["tail_order"], "data.long_tail is not set"),
            (self.scenario != "stream", ["phases", "disjoint_share", "blurry_share"], "data.scenario is not stream"),
        ]
        return {key: reason for applies, keys, reason in cases if applies for key in keys}

    @property
    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source

    @property
    def origin(self) -> str:
        """The source or sources, for a message."""
        return self.source if isinstance(self.source, str) else f"[{', '.join(self.source)}]"

    def pixel_ranges(self) -> PixelRanges:
        """Those that are settled before the images are read."""
        if isinstance(self.white_level, str):
            return {} if self.white_level == "auto" else None
        return dict.fromkeys(KINDS, (0, self.white_level))

    def changed(self, *keys: str) -> list[str]:
        """Those of the keys that are not at their defaults."""
        return [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]


Augmentation = Literal[
    "autoaugment-cifar10",
    "autoaugment-imagenet",
    "resize",
    "crop",
    "flip",
    "brightness",
    "jitter",
    "greyscale",
    "affine",
]
Channels = tuple[float, ...]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CIFAR100_MEAN, _CIFAR100_STD = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)


class ImageSettings(Settings):
    augment: Annotated[list[Augmentation], at_most(32)] = Field(default=[])
    """Training augmentations, applied in this order. `crop` is a random resized crop; without it, training
    images are resized as test images are. `resize` is that resizing, with nothing cut out. `brightness` changes by up
    to 63/255. `affine` comes last: a slight zoom, turn, shift and change of brightness."""
    crop_area: Annotated[float, Field(ge=0.001, le=1)] = 0.08
    """The least share of the image's area that the random crop keeps."""
    crop_interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """For the random crop."""
    autoaugment_interpolation: Literal["nearest", "bilinear"] = "nearest"
    """For AutoAugment's turns, shears and shifts."""
    batch_crop_from: Annotated[int, Field(gt=0, le=1024)] | None = None
    """Loaders stretch training images to this side and apply the other augmentations, and `crop` and `flip` are then
    done in batches on the device. For CIFAR-100, 32 spares the loaders all resizing."""
    resize: Literal["stretch", "short-side"] = "stretch"
    """For evaluation: `stretch` the image to a square, or scale its `short-side`. The centre is then cut out."""
    centre_share: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    """How much of the resized side that centre covers: 0.875 is 224 of 256."""
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    """For that resizing."""
    normalize: Literal["backbone", "imagenet", "cifar100", "none"] = "backbone"
    """Whose mean and deviation are applied to pixels in [0, 1]."""

    def ignored(self) -> dict[str, str]:
        needs = {"crop": ["crop_area", "crop_interpolation", "batch_crop_from"]}
        needs |= {"autoaugment": ["autoaugment_interpolation"]}
        absent = needs.keys() - {name.partition("-")[0] for name in self.augment}
        return {key: f"images.augment has no {kind}" for kind in absent for key in needs[kind]}

    def mean_and_std(self, backbone_mean: Channels, backbone_std: Channels) -> tuple[Channels, Channels]:
        return {
            "backbone": (backbone_mean, backbone_std),
            "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
            "cifar100": (_CIFAR100_MEAN, _CIFAR100_STD),
            "none": ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)),
        }[self.normalize]
