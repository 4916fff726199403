"""Machine code on disk. It only ever saves time: what cannot be read or written is compiled again."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from rlkit.core.files import atomic_write

_CHECKSUM_BYTES = 32


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key, in this process or another."""
    folder = Path(os.environ.get("RLKIT_CACHE_DIR") or platformdirs.user_cache_dir("rlkit"))
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.bin"
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(path.name, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    code = build()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(_checksum(path.name, code) + code)
    return code
