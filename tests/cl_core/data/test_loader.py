import threading
import time
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

import tests.forking  # noqa: F401
from cl_core.data import loader
from cl_core.data.loader import Loader, Request, in_threads
from cl_core.data.settings import ImageSettings
from cl_core.data.sources.digits import read_digits
from cl_core.data.transforms import Transform

REQUESTS = [Request(tuple(range(size)), tuple(range(size, 2 * size))) for size in (70, 1, 17)] + [Request((3, 4))]


@pytest.mark.parametrize(("free", "is_shared"), [(2**34, True), (64 * 2**20, False)], ids=["plenty", "docker"])
def test_processes_share_batches_and_give_the_same_pixels_whatever_the_shared_memory(free, is_shared, monkeypatch):
    monkeypatch.setattr(loader, "_START_METHOD", "forkserver")
    monkeypatch.setattr(loader.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    store, transform = read_digits().images, Transform(ImageSettings(augment=["crop", "flip"]), 224)
    here, apart = (Loader(store, transform, processes, pin_memory=False) for processes in (0, 2))

    asked = []
    abandoned = apart.load(asked.append(number) or Request((number,)) for number in range(1000))
    assert len(list(islice(abandoned, 2))) == 2 and 8 <= len(asked) <= 12

    loaded = list(apart.load(iter(REQUESTS)))
    assert [[len(piece) for piece in pieces] for _, pieces in loaded] == [[32, 32, 6], [1], [9, 8], [2]]
    assert {piece.is_shared() for _, pieces in loaded for piece in pieces} == {is_shared}
    for (request, pieces), (same, (expected,)) in zip(loaded, here.load(REQUESTS), strict=True):
        assert request == same and torch.equal(torch.cat(pieces), expected)
        assert torch.cat(pieces).stride() == expected.stride()


def test_threads_decode_the_next_batch_meanwhile_and_keep_the_order():
    started, third = [], threading.Event()

    def decode(item):
        started.append(item)
        time.sleep(0.01 * (item == 1))
        if item == 3:
            third.set()
        return -item

    decoded = in_threads(decode, [[1, 2], [3], [4]], threads=2)
    assert next(decoded) == [-1, -2] and third.wait(60) and 4 not in started
    assert list(decoded) == [[-3], [-4]]
