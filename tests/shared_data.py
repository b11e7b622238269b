"""Reference data that lies beside the checkout, where it is available."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not available beside the checkout")
    return path
