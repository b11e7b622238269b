"""Answers the user's machine over ssh, on the head: `head VERB [ARGUMENT...]`, with the request on standard input."""

import hashlib
import io
import json
import os
import select
import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, NoReturn

from filelock import FileLock

from cl_core.errors import InputError
from orchestration.cluster import DASHBOARD_PORT, MLFLOW_ADDRESS, node_folder
from orchestration.cluster.messages import (
    BAD_INPUT,
    FIRST_LINE,
    HEAD_FAILED,
    REQUEST,
    Request,
    add_files,
    extract,
    files_under,
    job_folder,
)
from orchestration.console.terminal import Terminal
from orchestration.execute import Executor
from orchestration.launch.ray_runtime import listed_host_count, promised_nodes
from orchestration.launch.ray_workarounds import alive_node_resources, cuda_gpus
from orchestration.storage.folder import Folder
from orchestration.storage.record_types import named_record

_MOST_JOB_FOLDERS = 20
_ADDRESS = f"http://127.0.0.1:{DASHBOARD_PORT}"


def submit() -> None:
    """Submit a bundle as a Ray job, or name the job that is already working on its run."""
    bundle, client, jobs = sys.stdin.buffer.read(), _client(), node_folder() / "jobs"
    with tarfile.open(fileobj=io.BytesIO(bundle)) as tar, FileLock(jobs / ".lock"):
        # The plan stays untyped here: only the bundle's own code is sure to know it.
        sent = json.load(tar.extractfile(REQUEST) or sys.exit("the bundle has no request"))
        request = Request.model_validate(sent)
        only_attaches = sent["command"] == "resume" and not sent["overrides"]
        target = json.dumps([request.storage, request.name])
        order = hashlib.sha256(json.dumps(sent, sort_keys=True).encode()).hexdigest()
        running = {job.submission_id: job.metadata or {} for job in client.list_jobs() if not job.status.is_terminal()}
        for job, known in running.items():
            if known.get("target") == target:
                if known["order"] != order and not only_attaches:
                    raise InputError(
                        f"Another command is working on {request.name!r}. "
                        "`perennial resume` with that name attaches to it, and Ctrl-C then stops it."
                    )
                print(job, "Attached")
                return
        for old in sorted(jobs.glob("perennial-*"))[:-_MOST_JOB_FOLDERS]:
            if old.name not in running:
                shutil.rmtree(old)
        job = f"perennial-{time.strftime('%Y%m%d-%H%M%S')}-{time.monotonic_ns() % 1000:03d}"
        extract(bundle, code := job_folder(job) / "code")
        client.submit_job(
            submission_id=job,
            entrypoint=f"exec python -u -m orchestration.cluster.job {job}",
            runtime_env={"working_dir": str(code)},
            metadata={"target": target, "order": order},
        )
    print(job, "Submitted")


def follow(job: str, shown: str, mode: str) -> None:
    """Print the job's lines after the first `shown`, until it ends or the other side hangs up."""
    client, count = _client(), int(shown)
    if mode == "stop":
        client.stop_job(job)
    while True:
        ended = client.get_job_status(job).is_terminal()
        before, started, output = client.get_job_logs(job).partition(FIRST_LINE + "\n")
        lines = (before if ended and not started else output).split("\n")[:-1]
        for line in lines[count:]:
            print(line, flush=True)
        count = max(count, len(lines))
        if ended or select.select([sys.stdin], [], [], 1)[0]:
            return


def fetch(job: str) -> None:
    _send(files_under(job_folder(job) / "back"))


def model() -> None:
    executor, name = _asked()
    _send(executor.model_files(name))


def report() -> None:
    from orchestration.reporting.files import report_files

    executor, names = _asked()
    os.environ.setdefault("MLFLOW_TRACKING_URI", MLFLOW_ADDRESS)
    with tempfile.TemporaryDirectory() as scratch:
        out = Folder(scratch) / "+".join(names)[:100]
        with redirect_stdout(sys.stderr), Terminal() as terminal:  # standard output carries the files
            executor.report(names, out, terminal)
        _send({name: out.read(name) for name in report_files(out)})


def has_gpus() -> None:
    """Print true or false, or null while hosts that may have some are still being set up."""
    alive = alive_node_resources(_ADDRESS)
    found = any(map(cuda_gpus, alive)) or any(node.gpus for node in promised_nodes())
    print(json.dumps(None if not found and len(alive) < listed_host_count() else found))


def status() -> None:
    executor, name = _asked()
    print(json.dumps(executor.status(name)))


def delete() -> None:
    executor, names = _asked()
    os.environ.setdefault("MLFLOW_TRACKING_URI", MLFLOW_ADDRESS)
    print(json.dumps(executor.delete(names)))


def methods() -> None:
    """Print the methods of a stored run or sweep, whose code a resume has to bring along."""
    executor, name = _asked()
    print(json.dumps(named_record(executor.store, name).methods()))


def _asked() -> tuple[Executor, Any]:
    """Read the request: its storage, and the name or names."""
    request = Request.model_validate(json.load(sys.stdin))
    return Executor(request.open_store()), request.name


def _send(files: dict[str, bytes]) -> None:
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as tar:
        add_files(tar, files)


def _client() -> Any:
    from ray.job_submission import JobSubmissionClient

    return JobSubmissionClient(_ADDRESS)


def _exit(message: str, status: int) -> NoReturn:
    print(" ".join(message.split()), file=sys.stderr)
    sys.exit(status)


def main(verb: str, *arguments: str) -> None:
    verbs: list[Callable[..., None]] = [submit, follow, fetch, model, report, has_gpus, status, delete, methods]
    try:
        {action.__name__: action for action in verbs}[verb](*arguments)
    except InputError as error:
        _exit(str(error), BAD_INPUT)
    except ConnectionError:  # Ray is down, which counts as no answer
        raise
    except Exception as error:
        _exit(f"{type(error).__name__}: {error}", HEAD_FAILED)


if __name__ == "__main__":
    main(*sys.argv[1:])
