"""Checkpoints: one safetensors file each, with the rest as JSON in its header and its checksum in its name."""

import hashlib
import json
from collections.abc import Callable

import safetensors.torch

from cl_core.training.state import Progress, Snapshot
from orchestration.storage.folder import Folder
from orchestration.storage.record import CHECKPOINT, FORMAT, require_known_format


class Checkpoints:
    def __init__(self, run: Folder) -> None:
        self.folder = run / "checkpoints"

    def save(self, snapshot: Snapshot) -> None:
        """Write a checkpoint. The one before stays, in case this one is damaged later."""
        progress = snapshot.progress
        header = {"perennial": json.dumps({"format": FORMAT, "progress": vars(progress)})}
        content = safetensors.torch.save(snapshot.tensors, header)
        name = f"task-{progress.task + 1:03d}-step-{progress.step:06d}-{_checksum(content)}.safetensors"
        self.folder.write(name, content)
        self.keep_newest(2)

    def keep_newest(self, count: int) -> None:
        for name in self._newest_first()[count:]:
            self.folder.delete(name)

    def load(self, warn: Callable[[str], None], *, delete_damaged: bool = False) -> Snapshot | None:
        """Load the newest checkpoint that is intact."""
        for name in self._newest_first():
            content = self.folder.read(name)
            if name.endswith(f"-{_checksum(content)}.safetensors"):
                header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
                saved = json.loads(header["__metadata__"]["perennial"])
                require_known_format(saved["format"], str(self.folder / name))
                return Snapshot(Progress(**saved["progress"]), safetensors.torch.load(content))
            warn(f"the checkpoint {name} is damaged, so training goes back to the one before it, if there is one.")
            if delete_damaged:  # or it would outlast good ones as the newest
                self.folder.delete(name)
        return None

    def _newest_first(self) -> list[str]:
        positions = {name: (int(m[1]), int(m[2])) for name in self.folder.names() if (m := CHECKPOINT.fullmatch(name))}
        return sorted(positions, key=positions.__getitem__, reverse=True)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
