"""What the user's machine asks of the head over ssh. Exit status 2 is bad input, and any other a fault."""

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
from contextlib import redirect_stdout
from typing import Any

from cl_core.errors import InputError
from orchestration.cluster import DASHBOARD_PORT, MLFLOW_ADDRESS, node_folder

FIRST_LINE = "-- perennial --"
"""A job prints this before its own output, which parts it from Ray's."""
_JOBS_KEPT = 20
_ADDRESS = f"http://127.0.0.1:{DASHBOARD_PORT}"


def submit() -> None:
    """Reads a bundle. A job that is already working on its name is attached to instead."""
    from filelock import FileLock

    bundle, client, jobs = sys.stdin.buffer.read(), _client(), node_folder() / "jobs"
    with tarfile.open(fileobj=io.BytesIO(bundle)) as tar, FileLock(jobs / ".lock"):
        request = json.load(tar.extractfile("request.json") or sys.exit("the bundle has no request"))
        target = json.dumps([request["storage"], request["name"]])
        order = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        running = {job.submission_id: job.metadata or {} for job in client.list_jobs() if not job.status.is_terminal()}
        for job, known in running.items():
            if known.get("target") == target:
                if known["order"] != order and (request["command"] != "resume" or request["overrides"]):
                    raise InputError(
                        f"Another command is working on {request['name']!r}. "
                        "`perennial resume` with that name attaches to it, and Ctrl-C then stops it."
                    )
                print(job, "Attached")
                return
        for old in sorted(jobs.glob("perennial-*"))[:-_JOBS_KEPT]:
            if old.name not in running:
                shutil.rmtree(old)
        job = f"perennial-{time.strftime('%Y%m%d-%H%M%S')}-{time.monotonic_ns() % 1000:03d}"
        tar.extractall(jobs / job / "code", filter="data")
        client.submit_job(
            submission_id=job,
            entrypoint=f"exec python -u -m orchestration.cluster.job {job}",
            runtime_env={"working_dir": str(jobs / job / "code")},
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
    back = node_folder() / "jobs" / job / "back"
    _send({str(file.relative_to(back)): file.read_bytes() for file in back.rglob("*") if file.is_file()})


def model() -> None:
    from orchestration.cluster.job import store_for
    from orchestration.commands.export import model_folder

    request = json.load(sys.stdin)
    folder = model_folder(store_for(request), request["name"])
    _send({name: folder.read(name) for name in folder.names()})


def report() -> None:
    from orchestration.cluster.job import store_for
    from orchestration.commands.report import report_in
    from orchestration.reporting.page import report_files
    from orchestration.storage.folder import Folder
    from orchestration.terminal import Terminal

    request = json.load(sys.stdin)
    os.environ.setdefault("MLFLOW_TRACKING_URI", MLFLOW_ADDRESS)
    with tempfile.TemporaryDirectory() as scratch:
        out = Folder(scratch) / "+".join(request["name"])[:100]
        with redirect_stdout(sys.stderr), Terminal() as terminal:  # standard output carries the files
            report_in(store_for(request), request["name"], out, terminal)
        _send({name: out.read(name) for name in report_files(out)})


def _send(files: dict[str, bytes]) -> None:
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def has_gpus(_: dict[str, Any]) -> bool | None:
    """None while hosts that may have some are still being set up."""
    from ray.util.state import list_nodes

    from orchestration.launch.nodes import listed_host_count, promised_nodes

    # With a filter, Ray takes the dead nodes that it left out for missing output, and raises.
    alive = [node for node in list_nodes(_ADDRESS, limit=10_000) if node["state"] == "ALIVE"]
    if any(node["resources_total"].get("GPU") for node in alive) or any(node.gpus for node in promised_nodes()):
        return True
    return None if len(alive) < listed_host_count() else False


def status(request: dict[str, Any]) -> list[dict[str, Any]]:
    from orchestration.cluster.job import store_for
    from orchestration.storage.status import status_rows

    return status_rows(store_for(request), request["name"])


def methods(request: dict[str, Any]) -> list[str]:
    """The methods of a stored run or sweep, whose code a resume has to bring along."""
    from orchestration.cluster.job import store_for
    from orchestration.storage.status import named_record

    record = named_record(store_for(request), request["name"])
    own = record["config"].get("method", {}).get("name")
    return sorted({trial["values"].get("method.name", own) for trial in record.get("trials", [{"values": {}}])})


def _client() -> Any:
    from ray.job_submission import JobSubmissionClient

    return JobSubmissionClient(_ADDRESS)


def main(verb: str, *arguments: str) -> None:
    questions = {"has_gpus": has_gpus, "status": status, "methods": methods}
    actions: dict[str, Any] = {"submit": submit, "follow": follow, "fetch": fetch, "model": model, "report": report}
    try:
        if verb in questions:
            print(json.dumps(questions[verb](json.load(sys.stdin))))
        else:
            actions[verb](*arguments)
    except InputError as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
