"""Packs the running copy of Perennial as a wheel, with no build tool and no network."""

import base64
import hashlib
import io
import zipfile
from importlib import import_module, metadata
from pathlib import Path

_PACKAGES = ("cl_core", "orchestration", "perennial")
_SHIPPED = (".py", ".yaml", ".html", ".typed")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: perennial\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def own_wheel() -> dict[str, bytes]:
    """The wheel by its file name. There is none where Perennial runs from a checkout that was never installed."""
    try:
        installed = metadata.distribution("perennial")
    except metadata.PackageNotFoundError:
        return {}
    stem = f"perennial-{installed.version}"
    folders = [Path(import_module(package).__path__[0]) for package in _PACKAGES]
    files = {
        file.relative_to(folder.parent).as_posix(): file.read_bytes()
        for folder in folders
        for file in sorted(folder.rglob("[!.]*"))
        if file.suffix in _SHIPPED
    }
    about = {name: installed.read_text(name) for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")}
    about["METADATA"] = about["METADATA"] or installed.read_text("PKG-INFO")
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in about.items() if text}
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # without a date, so the same code gives the same bytes
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return {f"{stem}-py3-none-any.whl": packed.getvalue()}


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
