"""Identifies the code and the data that made a run."""

import ast
import hashlib
import inspect
import json
import platform
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.method_code import last_hashed, own_code_hash, parse_code
from orchestration.storage.record import read_record

COMMIT_NOTE = "commit.txt"
"""In the copy of this package that is sent to a cluster."""
_PACKAGES = ("perennial", "torch", "torchvision", "timm", "numpy", "pillow", "pyarrow", "pot", "ray", "mlflow")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def git_commit() -> str | None:
    """Perennial's own commit, from its checkout or from the git URL that it was installed from."""
    here = Path(__file__)
    if (note := here.parents[1] / COMMIT_NOTE).exists():
        return note.read_text() or None

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=here.parent, capture_output=True, text=True, check=True).stdout

    with suppress(OSError, subprocess.CalledProcessError):
        git("ls-files", "--error-unmatch", here.name)  # an environment may lie within someone else's repository
        changed = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
        return git("rev-parse", "HEAD").strip() + ("-dirty" if changed else "")
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("perennial").read_text("direct_url.json") or "{}")
        return origin["vcs_info"]["commit_id"]
    return None


def require_recorded_data(run: Folder, source: str, fingerprint: str) -> None:
    """Refuse other data or code than the run was checked with. A worker may start elsewhere, or much later."""
    if (record := read_record(run)) is None:
        return
    if record["fingerprints"]["data"] != fingerprint:
        raise InputError(
            f"{source} on {socket.gethostname()} is not the data that {run} was started on. Restore it, then resume."
        )
    method, code = record["config"]["method"]["name"], record["fingerprints"].get("own_code")
    # A process goes on running the code that it imported, whatever becomes of the files.
    if code and code != (last_hashed.get(method) or own_code_hash(method)):
        raise InputError(f"The code of {method} has changed since {run} was started. Restore it, then resume.")


def method_source_hash(name: str) -> str:
    """Hash the code of a method: its module, its bases' modules, and those that they use from their own packages.

    The contract is left out, and so are comments, docstrings and layout.
    """
    from cl_core.methods import find_method  # here, since reading a record must not import PyTorch
    from cl_core.methods.contract import Method

    modules = set()
    for base in find_method(name).__mro__:
        if issubclass(base, Method) and base is not Method:
            module = sys.modules[base.__module__]
            used = (inspect.getmodule(value) for value in vars(module).values())
            packages = {module.__package__, "cl_core.methods.shared"} - {""}
            modules |= {module, *(other for other in used if other and other.__package__ in packages)}
    digest = hashlib.sha256()
    for module in sorted(modules - {sys.modules[Method.__module__]}, key=lambda module: module.__name__):
        with suppress(OSError, TypeError, SyntaxError):  # a notebook's class has no file, and a file may be mid-edit
            digest.update(ast.unparse(parse_code(Path(inspect.getfile(module)))).encode())
    return digest.hexdigest()
