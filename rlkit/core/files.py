"""Replacing a file so that a crash leaves the old one or the new one, and no reader is in the way."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import psutil

OPEN_FILES_ARE_LOCKED = os.name == "nt"
"""Windows neither replaces nor deletes a file that any process has open."""
_PATIENCE_SECONDS = 60.0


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
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, target: Path) -> None:
    """Waits for whoever reads `target` just now, such as `rlkit eval` or a virus scanner."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if not (OPEN_FILES_ARE_LOCKED and target.is_file() and os.access(target, os.W_OK)):
                raise
            if time.monotonic() >= deadline:
                raise PermissionError(error.errno, "another program has it open", str(target)) from error
        time.sleep(0.05)


def _remove_abandoned_drafts(target: Path) -> None:
    """A killed writer leaves its draft behind, and a replay makes that gigabytes."""
    for name in os.listdir(target.parent):
        if name.startswith(f".{target.name}.") and name.endswith(".draft"):
            process = name.split(".")[-3]
            if process.isdigit() and not psutil.pid_exists(int(process)):
                (target.parent / name).unlink(missing_ok=True)


def open_detached(path: str | os.PathLike[str]) -> Any:
    """A binary file that can still be read after `path` is replaced or deleted, and hinders neither.

    Where an open file is locked, it is a copy on disk, which the system removes however the process ends.
    """
    if not OPEN_FILES_ARE_LOCKED:
        return open(path, "rb", buffering=0)
    with open(path, "rb") as original, ExitStack() as on_failure:
        try:
            copy = on_failure.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(original, copy)
            copy.seek(0)
        except OSError as error:
            place = f"for its copy in {tempfile.gettempdir()}. Set TEMP to a folder with room"
            raise OSError(error.errno, f"{error.strerror}, {place}") from error
        on_failure.pop_all()
    return copy
