import random
import warnings

import pytest
import torch

from cl_core.errors import InputError
from orchestration.devices import Layout, Node, plan_layout, this_machine

PLENTY = 2**40


@pytest.mark.parametrize(
    ("node", "workers", "trials", "expected"),
    [
        (Node(64, 8, PLENTY), "auto", 1, Layout("cuda", 8, 1, 8)),
        (Node(64, 8, PLENTY), "auto", 4, Layout("cuda", 2, 4, 8)),
        (Node(64, 8, PLENTY), "auto", 12, Layout("cuda", 1, 8, 8)),
        (Node(64, 8, PLENTY), 3, 4, Layout("cuda", 3, 2, 8)),
        (Node(1, 0, PLENTY), "auto", 4, Layout("cpu", 1, 1, 1)),
        (Node(2, 0, PLENTY), "auto", 1, Layout("cpu", 2, 1, 1)),
        (Node(2, 0, PLENTY), 3, 4, Layout("cpu", 3, 1, 0.5)),
        (Node(64, 0, PLENTY), "auto", 1, Layout("cpu", 8, 1, 8)),
        (Node(8, 0, 6 * 2**30), "auto", 4, Layout("cpu", 1, 4, 2)),
    ],
)
def test_devices_are_divided_among_the_trials(node, workers, trials, expected):
    assert plan_layout([node], "auto", workers, trials, batch_size=360) == expected


def test_whatever_starts_at_once_can_be_placed_on_the_nodes():
    chooser = random.Random(0)
    for _ in range(2000):
        nodes = [Node(chooser.randint(1, 12), 0, PLENTY) for _ in range(chooser.randint(1, 4))]
        layout = plan_layout(nodes, "cpu", chooser.choice(["auto", 1, 2, 3, 7, 60]), chooser.randint(1, 20), 32)
        places = sum(node.cores * 100 // round(layout.cores * 100) for node in nodes)
        assert 1 <= layout.workers * layout.at_once <= places


def test_more_workers_than_gpus_is_refused():
    with pytest.raises(InputError, match="workers is 3, but each needs its own GPU"):
        plan_layout([Node(8, 2, PLENTY)], "auto", 3, 1, 32)


@pytest.mark.parametrize(
    ("workers", "trials", "expected", "gpu_share"),
    [
        ("auto", 2, Layout("cuda", 1, 2, 12), 1),
        ("auto", 4, Layout("cuda", 1, 4, 6, per_gpu=2), 0.5),
        ("auto", 20, Layout("cuda", 1, 6, 4, per_gpu=3), 0.33),
        (2, 20, Layout("cuda", 2, 1, 12), 1),
    ],
)
def test_lone_workers_share_a_gpu_only_as_far_as_needed(workers, trials, expected, gpu_share):
    layout = plan_layout([Node(24, 2, PLENTY)], "auto", workers, trials, batch_size=32, trials_per_gpu=3)
    assert (layout, layout.resources) == (expected, {"GPU": gpu_share})


def test_the_last_trials_of_a_sweep_get_a_gpu_each():
    assert plan_layout([Node(32, 4, PLENTY)], "auto", "auto", 16, 32, trials_per_gpu=4, due=4) == Layout(
        "cuda", 1, 4, 8
    )


@pytest.mark.parametrize(("batch_size", "workers"), [(24, 1), (64, 2), (128, 4), (360, 8)])
def test_auto_leaves_each_gpu_at_least_32_images(batch_size, workers):
    assert plan_layout([Node(64, 8, PLENTY)], "auto", "auto", 1, batch_size).workers == workers


def test_a_driver_that_is_too_old_is_named_unless_the_run_is_on_the_cpu(monkeypatch):
    def is_available():
        said = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020). Please update"
        warnings.warn(said, stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    for device in ("auto", "cuda"):
        with pytest.raises(InputError, match=r"driver is too old.*found version 12020\)\. Install .*TORCH_INDEX"):
            this_machine(device)
    assert this_machine("cpu").gpus == 1


def test_a_gpu_that_the_build_has_dropped_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert this_machine("auto").gpus == 1
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    with pytest.raises(InputError, match=r"has dropped GPUs of compute capability 7\.0"):
        this_machine("auto")
