"""`perennial upload`: copy a folder of images or weights to every host of the cluster."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from cl_core.errors import InputError
from orchestration.cluster import NAMED_DATA, UPLOADS
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.console.terminal import Terminal


def upload(folder: str | os.PathLike[str], *, cluster: ClusterChoice = None) -> str:
    """Make each host's copy equal to the folder, and return its path there. Commands then find it by its local name."""
    source, found = Path(os.path.abspath(folder)), find_cluster(cluster)  # noqa: PTH100 (a link keeps its own name)
    if not (os.path.isdir(source) and source.name):  # noqa: PTH112 (pathlib raises for a name that is too long)
        raise InputError(f"{folder} is not a folder.")
    if found is None:
        raise InputError("No cluster is up. Start one with `ray up cluster.yaml`, or name its file with --cluster.")
    if found.workers is None:
        raise InputError(
            f"{found.path} starts its nodes on demand. Add ~/{NAMED_DATA}/{source.name} to its file_mounts."
        )
    if not shutil.which("rsync"):
        raise InputError("Uploading needs rsync, which is not installed here.")
    inside = Path(*source.parts[1:]).as_posix()
    target, link = f"{UPLOADS}/{inside}", shlex.quote(f"{NAMED_DATA}/{source.name}")
    linking = f"test -e {link} || ln -sfn {shlex.quote(f'../{Path(UPLOADS).name}/{inside}')} {link}"
    # The folder's name reaches the other side only within this quoted command, whatever rsync's version.
    there = f"mkdir -p {NAMED_DATA} {shlex.quote(target)} && ({linking}) && cd {shlex.quote(target)} && rsync"
    rsync = ["rsync", "-rtL", "--delete", f"--rsh={shlex.join(found.ssh())}", f"--rsync-path={there}", f"{source}/"]
    with Terminal() as terminal:
        for host in (found.head, *found.workers):
            terminal.say(f"Copying to {host}:~/{target}")
            done = subprocess.run([*rsync, f"{host}:./"], capture_output=True, text=True)
            if done.returncode:
                raise InputError(f"The copy to {host} failed: {done.stderr.strip().splitlines()[0]}")
    return f"~/{target}"
