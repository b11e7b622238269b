"""What a step that does not log asks of a GPU, counted by the simulator in `tests/gpu`. The ViT has two blocks."""

import sys
from pathlib import Path

from cl_core.methods import METHODS
from orchestration.config.layers import override_layer

KINDS = ("wait", "upload", "launch")
_THREE_STEPS = {"train.epochs": 3, "train.precision": "float32"}


def measure(overrides: list[str]) -> None:
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.gpu.checks import sites, train
    from tests.gpu.machines import Machine

    print(f"{'':14}{'waits':>8}{'uploads':>9}{'launches':>9}")
    for method in METHODS:
        _, steps = train(Machine("cuda"), method, _THREE_STEPS | override_layer(overrides).values)
        if steps:
            waits, uploads, launches = (max(sum(sites(step, kind).values()) for step in steps) for kind in KINDS)
            print(f"{method:14}{waits:8}{uploads:9}{launches:9}", flush=True)
