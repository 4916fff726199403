"""Writing a file so that a crash leaves either the old one or the new one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once it is whole and on disk."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target)
    draft = target.with_name(f".{target.name}.{os.getpid()}.{threading.get_native_id()}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(target: Path) -> None:
    """A killed writer leaves its draft behind, and a replay makes that gigabytes."""
    for name in os.listdir(target.parent):
        if name.startswith(f".{target.name}.") and name.endswith(".draft"):
            process = name.split(".")[-3]
            if process.isdigit() and not psutil.pid_exists(int(process)):
                (target.parent / name).unlink(missing_ok=True)
