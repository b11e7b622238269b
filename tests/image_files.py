"""Small image files, each with its own pixels, and what a scenario makes of them."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cl_core.data.scenario import load_scenario
from cl_core.data.settings import DataSettings


def pixels_of(name, side=8):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (side, side, 3), np.uint8)


def png(name):
    file = io.BytesIO()
    Image.fromarray(pixels_of(name)).save(file, "PNG")
    return file.getvalue()


def png_of_16_bit_colour(values):
    """Pillow cannot write one."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return png("a")[:8] + chunk(header) + chunk(b"IDAT" + zlib.compress(lines)) + chunk(b"IEND")


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_images(root, folders, count=5):
    """`count` images in each folder. Returns their paths within the root."""
    paths = [f"{folder}/{number}.png" for folder in folders for number in range(count)]
    for path in paths:
        write_file(Path(root, path), png(path))
    return paths


def write_shard(path, labels, names=None, image="image", label="label", **columns):
    images = [{"bytes": png(f"{path}{row}"), "path": None} for row in range(len(labels))]
    features = {"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({image: images, label: labels} | columns, metadata=metadata), path, row_group_size=2)


def scenario_of(source, seed=0, **settings):
    return load_scenario(DataSettings(**{"tasks": 1, "class_order": "sorted"} | settings, source=str(source)), seed)


def task_classes(scenario):
    return [[scenario.class_names[label] for label in task.classes] for task in scenario.tasks]


def sizes(scenario, split):
    return [len(task.rows[split]) for task in scenario.tasks]


def places(scenario, rows):
    return [scenario.table.images.where(row) for row in rows]


def contents(scenario):
    """All that training sees: per task and split, each image's class and pixels in order."""
    return [
        {
            split: [(scenario.class_names[scenario.labels[r]], scenario.table.images.open(r).tobytes()) for r in rows]
            for split, rows in task.rows.items()
        }
        for task in scenario.tasks
    ]
