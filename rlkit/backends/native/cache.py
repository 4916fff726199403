"""Plans and machine code on disk. It only saves time: what cannot be read or written is compiled again."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from rlkit.core.files import atomic_write

_CHECKSUM_BYTES = 32
_MOST_BYTES = 2**29


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _make_room(newest: Path) -> None:
    """Entries that begin with one digit share a sixteenth of the limit, so only those need a look."""
    entries = newest.parent.glob(f"{newest.name[0]}{'[0-9a-f]' * 63}.bin")
    total = 0
    for status, path in sorted(((one.stat(), one) for one in entries), key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES // 16 and path != newest:
            path.unlink(missing_ok=True)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key, in this process or another."""
    folder = Path(os.environ.get("RLKIT_CACHE_DIR") or platformdirs.user_cache_dir("rlkit"))
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.bin"
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(path.name, entry[_CHECKSUM_BYTES:]):
            with suppress(OSError):
                os.utime(path)
            return entry[_CHECKSUM_BYTES:]
    code = build()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(_checksum(path.name, code) + code)
        _make_room(path)
    return code
