"""How time and memory grow with the number of images.

All data is generated. Times are CPU seconds, so that other work on the machine does not count.
"""

import argparse
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

GROWTH = 10
CLASSES = 100


def noise_images(count: int) -> Iterator[tuple[str, str, bytes]]:
    """(class, file name, PNG), each of CIFAR's size."""
    random = np.random.default_rng(0)
    for number in range(count):
        file = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(file, "PNG", compress_level=0)
        yield f"class{number % CLASSES}", f"{number:07d}.png", file.getvalue()


def write_folders(folder: Path, count: int) -> None:
    for label, name, content in noise_images(count):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / name).write_bytes(content)


def write_parquet(folder: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.string()})
    rows = ({"image": {"bytes": png, "path": name}, "label": label} for label, name, png in noise_images(count))
    with pq.ParquetWriter(folder / "train.parquet", schema) as writer:
        while group := list(islice(rows, 1000)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def read_everything(source: Path) -> dict[str, float]:
    import torch

    from cl_core.data.batches import BatchReader, Request
    from cl_core.data.scenario import load_scenario
    from cl_core.data.settings import DataSettings
    from cl_core.data.transforms import ImageSettings, Transform

    settings, transform = DataSettings(source=str(source)), Transform(ImageSettings(), 32)
    first = timed(lambda: load_scenario(settings, 0))[1]
    scenario, later = timed(lambda: load_scenario(settings, 0))
    reader = BatchReader(scenario, transform, ((0, 0, 0), (1, 1, 1)), torch.device("cpu"), torch.float32, processes=0)
    rows = np.concatenate([rows for task in scenario.tasks for rows in task.rows.values()])
    requests = (Request(tuple(rows[start : start + 128].tolist())) for start in range(0, len(rows), 128))
    images, one_pass = timed(lambda: sum(len(batch) for batch in reader.read(requests)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "images": images,
        "MB on disk": sum(file.stat().st_size for file in source.rglob("*") if file.is_file()) / 1e6,
        "peak MB": peak / 1e6,
        "first load s": first,
        "later load s": later,
        "one pass s": one_pass,
    }


def in_a_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Peak memory can only be read for a process's whole life."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def show(title: str, columns: list[dict[str, float]]) -> None:
    print(f"\n{title}")
    for name in columns[0]:
        figures = "".join(f"{column[name]:12,.2f}" for column in columns)
        print(f"  {name:14}{figures}   ×{columns[-1][name] / columns[0][name]:.2f}", flush=True)


def main() -> None:
    parts = ["parquet", "folders"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=15_000, help="the smaller data set; the larger is ten times it")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            os.environ["PERENNIAL_CACHE"] = str(scratch / "cache")
            columns = []
            for count in (arguments.images, GROWTH * arguments.images):
                (write_parquet if part == "parquet" else write_folders)(scratch / str(count), count)
                columns.append(in_a_new_process(read_everything, scratch / str(count)))
            show(f"Images in {part}", columns)


if __name__ == "__main__":
    main()
