"""Finds a benchmark's files: in the user's copy, unpacked or not, or else in the cache."""

from collections.abc import Container
from pathlib import Path

from cl_core.data.benchmarks import pilot
from cl_core.data.benchmarks.archives import unpack
from cl_core.data.benchmarks.downloading import Published, obtain, verified
from cl_core.data.cache import cache_folder, cache_key, sealed_folder
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.errors import InputError

_CPG_LISTS = (
    "https://raw.githubusercontent.com/zugexiaodui/ConsistentMoEPromptGenerator/"
    "3821f6ab42903828b5e6ece14721f157d1627fc7/tools"
)


def cpg_list(name: str, sha256: str) -> Published:
    return Published(f"{_CPG_LISTS}/{name}", f"sha256:{sha256}")


def read_list(published: Published, copy: Path | None, report: Report) -> list[str]:
    near = copy.parent if copy and copy.is_file() else copy
    return [line for line in obtain(published, near, report).read_text("utf-8").splitlines() if line.strip()]


def unpacked_copy(copy: Path, top: str, sign: str) -> Path | None:
    """The copy's folder `top`, or the copy itself, whichever holds something that matches the pattern `sign`."""
    return next((folder for folder in (copy / top, copy) if folder.is_dir() and any(folder.glob(sign))), None)


def archive_of(published: Published, copy: Path | None, report: Report) -> Path:
    return verified(published, copy) if copy and copy.is_file() else obtain(published, copy, report)


def locate(
    published: Published, top: str, sign: str, copy: Path | None, report: Report, only: Container[str] | None = None
) -> Path:
    """The archive's folder `top`, unpacked into the cache unless the copy has it."""
    if copy and (found := unpacked_copy(copy, top, sign)):
        return found
    if copy and not (copy.suffix == Path(published.name).suffix or (copy / published.name).is_file()):
        raise not_a_copy(copy, f"holds neither {published.name} nor {top}/{sign}")
    target = cache_folder() / "unpacked" / f"{top}-{cache_key(published.checksum)[:12]}"

    def make(draft: Path) -> None:
        unpack(archive_of(published, copy, report), draft, report, only)

    return sealed_folder(target, make, _names_and_sizes, adopt=lambda folder: bool(walk(folder).images)) / top


def not_a_copy(copy: Path, problem: str) -> InputError:
    remedy = "If it is not this benchmark in its official layout, set data.split=auto."
    if pilot.is_copy(copy):
        remedy = "To use its own train/ and test/ folders, such as PILOT's, set data.split=pilot."
    return InputError(f"data.source is {copy}, which {problem}. {remedy}")


def _names_and_sizes(folder: Path) -> str:
    return cache_key([(path, (folder / path).stat().st_size) for path in walk(folder).images])
