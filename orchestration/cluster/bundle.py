"""Packs the user's code as it is now, with a plan, for a job on the cluster."""

import importlib.util
import io
import json
import sysconfig
import tarfile
from collections.abc import Iterable
from pathlib import Path

from orchestration.cluster.messages import REQUEST, Request, add_files
from orchestration.storage.provenance import COMMIT_NOTE, git_commit
from orchestration.studies.plans import Plan

_LARGEST_FILE = 2**20
"""Larger files that are not Python are data, and stay behind."""


def make_bundle(request: Request, plan: Plan, methods: Iterable[str]) -> bytes:
    sources = {Path(__file__).parents[2] / package for package in ("cl_core", "orchestration", "perennial")}
    sources |= {path for method in methods if ":" in method for path in _users_code(method)}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", dereference=True) as tar:
        for source in sorted(sources):
            tar.add(source, source.name, filter=_without_data)
        order = json.dumps(request.model_dump() | plan.model_dump(), default=str)
        add_files(tar, {REQUEST: order.encode(), f"orchestration/{COMMIT_NOTE}": (git_commit() or "").encode()})
    return archive.getvalue()


def _users_code(method: str) -> list[Path]:
    """The method's top-level package, or its module with the modules beside it, which it may import."""
    spec = importlib.util.find_spec(method.partition(":")[0].partition(".")[0])
    if spec and spec.submodule_search_locations:
        return [Path(location) for location in spec.submodule_search_locations]
    if not (spec and spec.origin):
        return []
    module = Path(spec.origin)
    return [module] if module.is_relative_to(sysconfig.get_path("purelib")) else list(module.parent.glob("*.py"))


def _without_data(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    name = Path(entry.name).name
    left_out = name.startswith(".") or name == "__pycache__" or (entry.size > _LARGEST_FILE and name[-3:] != ".py")
    return None if left_out else entry
