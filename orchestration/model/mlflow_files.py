"""The small files that make a model's folder an MLflow model. They are written without importing MLflow."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from urllib.parse import urlsplit

from orchestration.config.yaml_text import to_yaml
from orchestration.model.integrity import ENVIRONMENT, FLAVORS, REQUIREMENTS
from orchestration.model.wheel import own_wheel
from orchestration.storage.provenance import versions

_PINNED = ("mlflow", "numpy", "pillow", "timm", "torch", "torchvision")
_SIGNATURE = {
    "inputs": [{"type": "binary", "name": "image", "required": True}],
    "outputs": [
        {"type": "string", "name": "label", "required": False},
        {"type": "double", "name": "probability", "required": True},
        {"type": "double", "name": "novelty", "required": False},
    ],
    "params": [
        {"name": "reject", "type": "double", "default": 0.0, "shape": None},
        {"name": "top_k", "type": "long", "default": 1, "shape": None},
    ],
}


def mlflow_files(*, with_wheel: bool) -> dict[str, bytes]:
    python = platform.python_version()
    flavor = {
        "loader_module": "orchestration.model.pyfunc",
        "python_version": python,
        "env": {"virtualenv": ENVIRONMENT},
    }
    signature = {part: json.dumps(columns) for part, columns in _SIGNATURE.items()}
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": [f"-r {REQUIREMENTS}"]}
    pinned = [f"{name}=={version.partition('+')[0]}" for name, version in versions().items() if name in _PINNED]
    wheel = own_wheel() if with_wheel else {}
    perennial = [f"./{name}" for name in wheel] or _perennial()
    return wheel | {
        FLAVORS: to_yaml({"flavors": {"python_function": flavor}, "signature": signature}),
        ENVIRONMENT: to_yaml(environment),
        REQUIREMENTS: "".join(f"{line}\n" for line in [*perennial, *pinned]).encode(),
    }


def _perennial() -> list[str]:
    """Perennial by the place that it was installed from, since its bare name may be another project's on an index."""
    with suppress(metadata.PackageNotFoundError):
        distribution = metadata.distribution("perennial")
        if not (origin := json.loads(distribution.read_text("direct_url.json") or "{}")):
            return [f"perennial=={distribution.version}"]
        if (url := urlsplit(origin["url"])).scheme == "file" or url.password or url.query:  # private to this user
            return [f"# Install Perennial {distribution.version} first. `perennial export --standalone` includes it."]
        if git := origin.get("vcs_info"):
            return [f"perennial @ {git['vcs']}+{origin['url']}@{git['commit_id']}"]
        return [f"perennial @ {origin['url']}"]
    return []
