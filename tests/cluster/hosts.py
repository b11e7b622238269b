"""Test hosts with sshd, and an S3 server, on a bridge that leads nowhere else."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.commands import STARTUP, finish, start
from tests.shared_data import ROOT

BRIDGE, S3_PORT = "10.77.0.1", 9000
S3_KEY, S3_SECRET = "tester", f"secret-{uuid.uuid4().hex}"
MINIO = shutil.which("minio") or ROOT / ".tools/bin/minio"


def call(*words):
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True).stdout


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)
    return result


def require_a_closed_network():
    """Outside CI, a machine that cannot host the cluster skips."""
    missing = [tool for tool in ("ip", "rsync", "ssh", "/usr/sbin/sshd", str(MINIO)) if not shutil.which(tool)]
    if os.geteuid():
        missing.append("root")
    if not missing and call("ip", "route", "show", "default"):
        missing.append("a network namespace of its own, which `make` gives it")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the test cluster needs {', '.join(missing)}")


class Host:
    def __init__(self, name, number, folder, key):
        self.name, self.address, self.folder = name, f"10.77.0.{number}", folder / name
        self.home, self.faults = self.folder / "home", self.folder / "home/faults"
        self.environment = {
            "HOME": "/mnt",
            "PERENNIAL_ENVIRONMENT": sys.prefix,
            "FAULTS": "/mnt/faults",
            "LOKY_MAX_CPU_COUNT": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "LANG": "C.UTF-8",
        }
        for folder in ("faults", ".ssh", ".aws"):
            (self.home / folder).mkdir(parents=True)
        for on_the_path in ("project", "perennial/source"):  # of the user's commands, and of a node's
            (self.home / on_the_path).mkdir(parents=True)
            shutil.copy(STARTUP / "sitecustomize.py", self.home / on_the_path)
        shutil.copy(key, self.home / ".ssh/id_ed25519")
        shutil.copy(f"{key}.pub", self.home / ".ssh/authorized_keys")
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.environment.items())
        (self.home / ".bashrc").write_text(exports)
        credentials = f"[default]\naws_access_key_id={S3_KEY}\naws_secret_access_key={S3_SECRET}\n"
        (self.home / ".aws/credentials").write_text(credentials)

    def boot(self):
        namespaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
        script = ["bash", Path(__file__).with_name("boot.sh"), self.name, self.folder, sys.prefix, sys.base_prefix]
        self.machine = subprocess.Popen(["unshare", *namespaces, *script], env={"PATH": os.defpath + ":/usr/sbin"})
        wait_for((self.home / "booted").exists, 30)
        (self.home / "booted").unlink()
        self.pid = psutil.Process(self.machine.pid).children()[0].pid
        call("ip", "link", "add", self.name, "type", "veth", "peer", "name", "eth0", "netns", self.pid)
        call("ip", "link", "set", self.name, "master", "bridge0", "up")
        self.run("sh", "-c", f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up")
        return self

    def power_off(self):
        subprocess.run(["ip", "link", "delete", self.name], capture_output=True)
        self.machine.kill()
        self.machine.wait()
        wait_for(lambda: not psutil.pid_exists(self.pid) or psutil.Process(self.pid).status() == "zombie", 60)

    def set_connected(self, connected):
        call("ip", "link", "set", self.name, "up" if connected else "down")

    def start(self, *words, folder="/mnt"):
        environment = self.environment | {"PATH": f"{sys.prefix}/bin:/usr/sbin:{os.defpath}", "PYTHONPATH": folder}
        assignments = [f"{name}={value}" for name, value in environment.items()]
        return start(*words, program=["nsenter", "-t", str(self.pid), "-a", "env", "-i", "-C", folder, *assignments])

    def run(self, *words, status=0, folder="/mnt"):
        return finish(self.start(*words, folder=folder), status)

    def hold_at(self, task, step):
        (self.faults / f"hold-{task}-{step}").touch()

    def held(self):
        """The id, on this host, of the worker that is being held."""
        return (self.faults / "held").exists() and (self.faults / "held").read_text()

    def release(self):
        for file in self.faults.iterdir():
            file.unlink()


class Network:
    def __init__(self, folder):
        require_a_closed_network()
        self.folder, self.hosts = folder, []
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        call("ip", "link", "add", "bridge0", "address", "02:00:00:00:00:01", "type", "bridge")
        call("ip", "addr", "add", f"{BRIDGE}/24", "dev", "bridge0")
        call("ip", "link", "set", "bridge0", "up")
        (folder / "s3/bucket").mkdir(parents=True)
        settings = {"MINIO_ROOT_USER": S3_KEY, "MINIO_ROOT_PASSWORD": S3_SECRET, "MINIO_BROWSER": "off"}
        self.s3 = subprocess.Popen(
            [MINIO, "server", "--quiet", "--address", f"{BRIDGE}:{S3_PORT}", folder / "s3"],
            env=settings | {"HOME": str(folder), "MINIO_UPDATE": "off"},
        )
        wait_for(lambda: socket.socket().connect_ex((BRIDGE, S3_PORT)) == 0, 60)
        self.storage = f"s3://bucket/runs?scheme=http&region=us-east-1&endpoint_override={BRIDGE}:{S3_PORT}"

    def add_host(self, name):
        self.hosts.append(Host(name, 10 + len(self.hosts), self.folder, self.folder / "key").boot())
        return self.hosts[-1]

    def close(self):
        for host in self.hosts:
            host.power_off()
        self.s3.kill()
        self.s3.wait()
        call("ip", "link", "delete", "bridge0")
