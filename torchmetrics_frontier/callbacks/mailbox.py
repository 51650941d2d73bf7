"""Brings reports back from spawned processes. Lightning itself returns only the weights and the scalars."""

import hashlib
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch


class Mailbox:
    """A private folder that lives as long as the original object. Its copies in other processes can post to it."""

    def __init__(self) -> None:
        self._folder, self._owner = Path(tempfile.mkdtemp(prefix="frontier-reports-")), os.getpid()
        weakref.finalize(self, _remove, self._folder, self._owner)

    def post(self, key: str, report: Any) -> None:
        if os.getpid() != self._owner and self._folder.exists():
            draft = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.draft"
            torch.save((key, report), draft)
            draft.replace(draft.with_suffix(".pt"))

    def collect(self) -> dict[str, Any]:
        """What was posted since the last call."""
        reports = {}
        for file in self._folder.glob("*.pt") if os.getpid() == self._owner else ():
            key, reports[key] = torch.load(file, map_location="cpu", weights_only=False)
            file.unlink()
        return reports


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked process inherits this call
        shutil.rmtree(folder, ignore_errors=True)
