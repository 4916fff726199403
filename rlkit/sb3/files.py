"""Stable-Baselines3's habits with paths and streams, and telling its files from ours by their contents."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from rlkit.checkpoint.archive import write_archive
from rlkit.checkpoint.contents import blaming, read_tree
from rlkit.core.errors import CheckpointError
from rlkit.sb3.archives import read_archive
from rlkit.sb3.replay import Replay
from rlkit.sb3.saved import Saved, read_model

PathOrFile: TypeAlias = str | os.PathLike[str] | BinaryIO


@contextmanager
def writing(target: PathOrFile, suffix: str) -> Iterator[Path]:
    """The path to write. One with no suffix gains `suffix`."""
    if isinstance(target, str | os.PathLike):
        yield Path(target) if Path(target).suffix else Path(f"{Path(target)}{suffix}")
        return
    with _beside(target, "write") as path:
        yield path
        with path.open("rb") as file:
            shutil.copyfileobj(file, target)


@contextmanager
def reading(source: PathOrFile, suffix: str) -> Iterator[Path]:
    """The path to read. One that is not a file gains `suffix`."""
    if isinstance(source, str | os.PathLike):
        path = next(filter(Path.is_file, (Path(source), Path(f"{Path(source)}{suffix}"))), None)
        if path is None:
            raise MissingFileError(f"there is no file {source} or {source}{suffix}")
        yield path
        return
    with _beside(source, "read") as path:
        if source.seekable():
            source.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
        yield path


class MissingFileError(CheckpointError, FileNotFoundError):
    """Scripts catch `FileNotFoundError` to start afresh."""


@contextmanager
def _beside(stream: Any, method: str) -> Iterator[Path]:
    if not hasattr(stream, method):
        raise CheckpointError(f"expected a path or a binary file, not {stream!r}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder, "stream")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(9)


def is_archive(path: Path) -> bool:
    """Whether it is a zip file. Ours begin with a length, which is never this large."""
    return _start_of(path).startswith(b"PK\x03\x04")


def read_saved(path: Path) -> Saved:
    tree = None if is_archive(path) else read_tree(path)
    with blaming(path):
        return read_archive(path) if tree is None else read_model(tree)


def write_replay(path: Path, replay: Replay) -> None:
    write_archive(path, {"replay": vars(replay)})


def read_replay(path: Path) -> Replay:
    start = _start_of(path)
    if start[:1] == b"\x80" and start[8:] != b"{":
        raise CheckpointError(
            f"{path} is a pickle, which can run any code when it is loaded, so rlkit does not open it. "
            "Go on without it: learn fills a new replay"
        )
    tree = read_tree(path)
    with blaming(path):
        if "replay" not in tree:
            raise CheckpointError("save_replay_buffer did not write it")
        return Replay(**tree["replay"])
