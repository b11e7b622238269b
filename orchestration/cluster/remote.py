"""Carries out commands on a cluster. Everything goes through ssh, so Ray's token stays on the cluster."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from cl_core.errors import InputError
from orchestration.cluster import NODE_COMMAND, RESULTS_FOLDER
from orchestration.cluster.bundle import make_bundle
from orchestration.cluster.file import DEFAULT_FILE, SENT_TO, ClusterChoice, ClusterFile, find_cluster
from orchestration.cluster.messages import BAD_INPUT, HEAD_FAILED, OUTCOME, Outcome, Request, unpack
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal, is_quiet
from orchestration.errors import Interrupted, TrainingFailed
from orchestration.launch.ray_runtime import alive_nodes, promised_nodes, running_ray, uses_running_ray
from orchestration.launch.ray_workarounds import output_to_log
from orchestration.storage.folder import Folder
from orchestration.storage.generated import at_risk, keep_copies, write_generated
from orchestration.storage.outputs import output_path
from orchestration.storage.store import Location, refuse_credentials, require_plain_name
from orchestration.studies.plans import Plan, Result, ResumePlan

_SECONDS_FOR_HOSTS = 900
_ERRORS = {1: TrainingFailed, 2: InputError, 130: Interrupted}


class Remote:
    """Has the methods of `Executor`, and asks the head's one."""

    def __init__(self, file: ClusterFile, storage: Location = None) -> None:
        if not shutil.which("ssh"):
            raise InputError(f"{file.path} is reached through ssh, which is not installed here.")
        self.file, self.storage = file, storage

    def __str__(self) -> str:
        return f"the cluster {self.file.name} at {self.file.head}"

    def submit(self, name: str, plan: Plan) -> Result:
        """Submit the plan as a Ray job, or attach to the one that is running, and return its result."""
        require_plain_name(name)
        methods = self._query("methods", name) if isinstance(plan, ResumePlan) else plan.methods()
        request = self._request(name)
        request.data = _fingerprints_here(plan)
        job, state = self._ask("submit", send=make_bundle(request, plan, methods)).decode().split()[-2:]
        Folder(str(output_path(RESULTS_FOLDER / name))).write(SENT_TO, os.fsencode(self.file.path))
        with Terminal() as terminal:
            terminal.progress(f"{state} {name} on {self}, as job {job}.")
            terminal.progress(
                "It continues if this machine goes away, and the same command attaches again. Ctrl-C stops it."
            )
            if plan.overwrite:
                terminal.say(f"Attach with `perennial resume {name}`: once it has ended, --overwrite would start anew.")
            with _sigterm_detaches():
                self._follow(job, terminal)
        files = unpack(self._ask("fetch", job))
        if OUTCOME not in files:
            raise TrainingFailed("The job ended abruptly on the head. The same command continues from its checkpoints.")
        outcome = Outcome.model_validate(json.loads(files.pop(OUTCOME)))
        store_results(name, files)
        if outcome.result is None:
            raise _ERRORS[outcome.status](outcome.message)
        return outcome.result

    def status(self, name: str | None) -> list[dict[str, Any]]:
        return self._query("status", name)

    def delete(self, names: list[str]) -> list[str]:
        return self._query("delete", names)

    def finished_trials(self, name: str) -> set[str]:
        started = name in (row["name"] for row in self.status(None))
        return {row["name"] for row in self.status(name) if row["state"] == "finished"} if started else set()

    def model_files(self, name: str) -> dict[str, bytes]:
        return unpack(self._ask_about("model", name))

    def report(self, names: list[str], out: Folder, terminal: Terminal) -> None:
        from orchestration.reporting.files import replace_report

        terminal.say(f"Making the report on {self}.")
        replace_report(out, unpack(self._ask_about("report", names)))

    def has_gpus(self) -> bool | None:
        """None while hosts that may have some are still being set up."""
        return self._query("has_gpus", None)

    def _query(self, verb: str, name: str | list[str] | None) -> Any:
        return json.loads(self._ask_about(verb, name))

    def _ask_about(self, verb: str, name: str | list[str] | None) -> bytes:
        return self._ask(verb, send=json.dumps(self._request(name).model_dump()).encode())

    def _ask(self, *words: str, send: bytes = b"") -> bytes:
        """Run a verb of `orchestration.cluster.head`, and return its output."""
        done = subprocess.run(self._on_head(*words), input=send, capture_output=True)
        problem = (done.stderr.decode(errors="replace").strip().splitlines() or ["no answer"])[-1]
        cluster, ray_up = (
            f"The cluster {self.file.name} at {self.file.head}",
            f"ray up {shlex.quote(str(self.file.path))}",
        )
        if done.returncode == BAD_INPUT:
            raise InputError(problem)
        if done.returncode == HEAD_FAILED:
            raise InputError(
                f"{cluster} answered with an error ({problem}). `{ray_up}` updates Perennial there and restarts Ray."
            )
        if done.returncode:
            raise InputError(
                f"{cluster} does not answer ({problem}). "
                f"Start it with `{ray_up}`, or add `--cluster none` to work on this machine."
            )
        return done.stdout

    def _request(self, name: str | list[str] | None) -> Request:
        refuse_credentials(storage := str(self.storage or ""))
        flags = [] if self.file.path == DEFAULT_FILE else ["--cluster", str(self.file.path)]
        return Request(name=name, storage=storage or None, flags=flags, home=str(Path.home()), quiet=is_quiet())

    def _on_head(self, *words: str) -> list[str]:
        return [*self.file.ssh(), "--", self.file.head, shlex.join([NODE_COMMAND, "head", *words])]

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
                        terminal.progress(line.decode(errors="replace").rstrip("\n"))
                        shown += 1
                    if ssh.wait():
                        raise TrainingFailed(
                            f"The connection to {self.file.head} was lost. Repeat the command, after "
                            f"`ray up {self.file.path}` if the head itself went down."
                        )
                    return
                except KeyboardInterrupt as interruption:
                    if stopping or isinstance(interruption, Interrupted):
                        raise
                finally:
                    ssh.kill()


def store_results(name: str, files: dict[str, bytes]) -> None:
    """Put a job's tables and plots on this machine. A copy that was edited here is kept."""
    by_folder: dict[Path, dict[str, bytes]] = {}
    for path, content in files.items():
        if not (file := RESULTS_FOLDER / name / path).name.startswith("."):  # the head's lists describe its own copies
            by_folder.setdefault(file.parent, {})[file.name] = content
    with Terminal() as terminal:
        for parent, own in by_folder.items():
            folder = Folder(str(output_path(parent)))
            keep_copies(folder, at_risk(folder, own), terminal.warn)
            write_generated(folder, own)


def _fingerprints_here(plan: Plan) -> dict[str, str]:
    from cl_core.data.sources import open_source
    from orchestration.config.layers import Layer
    from orchestration.config.resolve import resolve
    from orchestration.config.values import listed

    by_source = {source: settings for settings in plan.recipes() for source in listed(settings.get("data.source", ""))}
    with ProgressBar() as bar:
        return {
            source: open_source(resolve([Layer(settings)]).data.model_copy(update={"source": source}), bar).fingerprint
            for source, settings in by_source.items()
            if source.startswith("/") and Path(source).exists()
        }


def cluster_has_gpus(choice: ClusterChoice, no_ray: bool) -> bool:
    if found := find_cluster(choice, no_ray):
        deadline, said = time.monotonic() + _SECONDS_FOR_HOSTS, False
        while (answer := Remote(found).has_gpus()) is None:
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
    if no_ray or not uses_running_ray():
        return False
    with output_to_log(Path(os.devnull)), running_ray():
        return any(node.gpus for node in alive_nodes() + promised_nodes())


@contextmanager
def _sigterm_detaches() -> Iterator[None]:
    """Make SIGTERM leave the job running, since a laptop that shuts down sends it."""

    def detach(*_: object) -> NoReturn:
        raise Interrupted("Detached. The job continues, and the same command attaches again.")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, detach)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
