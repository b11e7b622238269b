"""Works on a cluster from the user's machine. Everything goes through ssh, so Ray's token stays on the cluster."""

import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import tarfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from cl_core.errors import InputError
from orchestration.cluster import NODE_COMMAND
from orchestration.cluster.file import DEFAULT_FILE, RESULTS, SENT_TO, ClusterChoice, ClusterFile, find_cluster
from orchestration.errors import Interrupted, TrainingFailed
from orchestration.launch.chatter import chatter_into
from orchestration.launch.cluster import existing_cluster, uses_existing_cluster
from orchestration.launch.nodes import alive_nodes, promised_nodes
from orchestration.storage.folder import Folder
from orchestration.storage.store import Location, refuse_credentials, require_plain_name
from orchestration.terminal import Terminal

OUTCOME = "outcome.json"
_SECONDS_FOR_HOSTS = 900
_ERRORS = {1: TrainingFailed, 2: InputError, 130: Interrupted}


class Remote:
    def __init__(self, cluster: ClusterFile) -> None:
        if not shutil.which("ssh"):
            raise InputError(f"{cluster.path} is reached through ssh, which is not installed here.")
        self.cluster = cluster

    def ask(self, *words: str, send: bytes = b"") -> bytes:
        """The output of a command of `orchestration.cluster.head`."""
        done = subprocess.run(self._on_head(*words), input=send, capture_output=True)
        problem = (done.stderr.decode(errors="replace").strip().splitlines() or ["no answer"])[-1]
        if done.returncode == 2:
            raise InputError(problem)
        if done.returncode:
            path = shlex.quote(str(self.cluster.path))
            raise InputError(
                f"The cluster {self.cluster.name} at {self.cluster.head} does not answer ({problem}). "
                f"Start it with `ray up {path}`, or add `--cluster none` to work on this machine."
            )
        return done.stdout

    def query(self, question: str, name: str | None = None, storage: Location = None) -> Any:
        return json.loads(self.ask(question, send=json.dumps(self._request(name, storage)).encode()))

    def files(self, what: str, name: str | list[str], storage: Location) -> dict[str, bytes]:
        """A `model` or a `report`, by file name."""
        return _unpacked(self.ask(what, send=json.dumps(self._request(name, storage)).encode()))

    def carry_out(self, order: dict[str, Any], name: str, storage: Location, methods: Iterable[str]) -> Any:
        """Submit the order as a Ray job, or attach to the one that is running, and return its result."""
        from orchestration.cluster.bundle import make_bundle

        require_plain_name(name)
        request = self._request(name, storage) | order | {"data": _fingerprints_here(order)}
        job, state = self.ask("submit", send=make_bundle(request, methods)).decode().split()[-2:]
        Folder(str((RESULTS / name).resolve())).write(SENT_TO, os.fsencode(self.cluster.path))
        with Terminal() as terminal:
            terminal.say(f"{state} {name} on the cluster {self.cluster.name} at {self.cluster.head}, as job {job}.")
            terminal.say("It goes on if this machine goes away, and the same command attaches again. Ctrl-C stops it.")
            with _sigterm_detaches():
                self._follow(job, terminal)
        files = _unpacked(self.ask("fetch", job))
        if OUTCOME not in files:
            raise TrainingFailed("The job ended abruptly on the head. The same command goes on from its checkpoints.")
        outcome = json.loads(files.pop(OUTCOME))
        for file_name, content in files.items():
            (file := RESULTS / name / file_name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        if outcome["status"]:
            raise _ERRORS[outcome["status"]](outcome["message"])
        return outcome["result"]

    def _request(self, name: str | list[str] | None, storage: Location) -> dict[str, Any]:
        refuse_credentials(str(storage or ""))
        flags = [] if self.cluster.path == DEFAULT_FILE else ["--cluster", str(self.cluster.path)]
        return {"name": name, "storage": storage and str(storage), "flags": flags, "home": str(Path.home())}

    def _on_head(self, *words: str) -> list[str]:
        return [*self.cluster.ssh(), "--", self.cluster.head, shlex.join([NODE_COMMAND, "head", *words])]

    def _follow(self, job: str, terminal: Terminal) -> None:
        shown = 0
        for stopping in (False, True):
            follow = self._on_head("follow", job, str(shown), "stop" if stopping else "watch")
            with subprocess.Popen(
                follow, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as ssh:
                assert ssh.stdout
                try:
                    for line in ssh.stdout:
                        terminal.say(line.decode(errors="replace").rstrip("\n"))
                        shown += 1
                    if ssh.wait():
                        raise TrainingFailed(
                            f"The connection to {self.cluster.head} was lost. Repeat the command, after "
                            f"`ray up {self.cluster.path}` if the head itself went down."
                        )
                    return
                except KeyboardInterrupt as interruption:
                    if stopping or isinstance(interruption, Interrupted):
                        raise
                finally:
                    ssh.kill()


def _fingerprints_here(order: dict[str, Any]) -> dict[str, str]:
    """Of the data that this machine has too, by path, so that the head can tell a stale copy."""
    from cl_core.data.sources import open_source
    from orchestration.config.layers import Layer
    from orchestration.config.resolve import resolve
    from orchestration.data_progress import DataProgress

    plan = order.get("plan", order)
    every = [part["settings"] for part in plan.get("cells", [plan]) if "settings" in part]
    by_source = {settings.get("data.source", ""): settings for settings in every}
    with DataProgress() as report:
        return {
            source: open_source(resolve([Layer(settings)]).data, report).fingerprint
            for source, settings in by_source.items()
            if source.startswith("/") and Path(source).exists()
        }


def _unpacked(archive: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        inside = [entry for entry in tar if not (entry.name.startswith("/") or ".." in entry.name.split("/"))]
        return {entry.name: file.read() for entry in inside if entry.isfile() and (file := tar.extractfile(entry))}


def cluster_has_gpus(choice: ClusterChoice, no_ray: bool) -> bool:
    if found := find_cluster(choice, no_ray):
        deadline, said = time.monotonic() + _SECONDS_FOR_HOSTS, False
        while (answer := Remote(found).query("has_gpus")) is None:
            if time.monotonic() > deadline:
                raise InputError("Some hosts have not joined, so the default recipe is unknown. Name one.")
            if not said:
                said = True
                print(
                    "Waiting for all hosts to join, to see whether they have GPUs. A named recipe skips this.",
                    flush=True,
                )
            time.sleep(5)
        return answer
    if no_ray or not uses_existing_cluster():
        return False
    with chatter_into(Path(os.devnull)), existing_cluster():
        return any(node.gpus for node in alive_nodes() + promised_nodes())


@contextmanager
def _sigterm_detaches() -> Iterator[None]:
    """A laptop that shuts down sends SIGTERM, and must not take the job with it."""

    def detach(*_: object) -> NoReturn:
        raise Interrupted("Detached. The job goes on, and the same command attaches again.")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, detach)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
