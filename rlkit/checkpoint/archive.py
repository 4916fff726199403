"""The checkpoint's container: a state tree in a safetensors file whose last tensor is its SHA-256.

Arrays stream between their own memory and the file, so neither direction needs a second copy.
"""

import hashlib
import json
import math
import os
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.core.errors import CheckpointError
from rlkit.core.files import atomic_write, open_detached
from rlkit.core.state import DTYPE_NAMES, Prefix

FORMAT = 2
MAX_HEADER_BYTES = 64 * 2**20
_CHUNK = 4 * 2**20
_DIGEST_BYTES = 32
_SCALARS = (str, int, float, type(None))
_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class Archive:
    """A verified file. Its arrays stay on disk, and can be read after the path is replaced or deleted."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        try:
            self._file = open_detached(path)
        except OSError as error:
            raise CheckpointError(f"cannot read {self.name}: {error.strerror}") from None
        self.close = weakref.finalize(self, self._file.close)
        self._stamp = self._current_stamp()
        try:
            self.tree = self._read()
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError) as error:
            self.close()
            if isinstance(error, CheckpointError):
                raise
            raise CheckpointError(f"{self.name} is damaged, or is not an rlkit checkpoint") from error

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _read(self) -> Any:
        size, length = self._stamp[0], int.from_bytes(self._file.read(8), "little")
        if length > min(size - 8, MAX_HEADER_BYTES):
            raise ValueError("no header")
        header = json.loads(self._bytes(8, length))
        self.version = version = int(header["__metadata__"]["rlkit-format"])
        intact = self._is_intact(size - _DIGEST_BYTES)
        if version > FORMAT:
            raise CheckpointError(
                f"{self.name} has format {version}, which is newer than this rlkit's {FORMAT}. Upgrade rlkit"
                + ("" if intact else "; or else the file is damaged")
            )
        if not intact:
            raise CheckpointError(f"{self.name} is damaged: its contents do not match its checksum")

        unclaimed = size

        def array(name: str, is_tensor: bool) -> "StoredArray":
            nonlocal unclaimed
            entry = header[name]
            if not all(type(n) is int and 0 <= n < 2**48 for n in (*entry["shape"], *entry["data_offsets"])):
                raise ValueError("an array has a bad shape or place")
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            stored = StoredArray(self, start, tuple(entry["shape"]), _DTYPES[entry["dtype"]], is_tensor)
            # Arrays that share their bytes could make a small file fill the memory.
            unclaimed -= end - start
            if len(stored.shape) > 64 or not (start + stored.nbytes == end <= size and unclaimed >= 0):
                raise ValueError("the arrays do not fit in the file")
            return stored

        return _decode(json.loads(header["__metadata__"]["state"]), array)

    def _is_intact(self, length: int) -> bool:
        digest = hashlib.sha256()
        for chunk in self.chunks(0, length):
            digest.update(chunk)
        return digest.digest() == self._bytes(length, _DIGEST_BYTES)

    def _bytes(self, start: int, length: int) -> bytearray:
        self.read_into(start, memoryview(data := bytearray(length)))
        return data

    def chunks(self, start: int, length: int) -> Iterator[memoryview]:
        """Each chunk is overwritten by the next."""
        scratch = memoryview(bytearray(min(length, _CHUNK)))
        for done in range(0, length, _CHUNK):
            chunk = scratch[: length - done]
            self.read_into(start + done, chunk)
            yield chunk

    def read_into(self, start: int, memory: memoryview) -> None:
        while memory and (count := self._read_some(start, memory)):
            start, memory = start + count, memory[count:]
        if memory or self._current_stamp() != self._stamp:
            raise CheckpointError(f"{self.name} was changed while it was open. Load it again")

    def _read_some(self, start: int, memory: memoryview) -> int:
        if hasattr(os, "preadv"):  # Forked processes share the file's position, so none may rely on it.
            return os.preadv(self._file.fileno(), [memory[: 2**30]], start)
        self._file.seek(start)
        return int(self._file.readinto(memory))


@dataclass(frozen=True)
class StoredArray:
    archive: Archive
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_tensor: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray | Tensor:
        array = np.empty(self.shape, self.dtype)
        self.archive.read_into(self.start, _bytes_of(array))
        return torch.from_numpy(array) if self.is_tensor else array

    def read_into(self, tensor: Tensor) -> None:
        tensor = tensor.detach()
        # A device with no float64 keeps sums in float32, and its files go to and from the others.
        converts = {_dtype_of(tensor).name, self.dtype.name} == {"float32", "float64"}
        if _dtype_of(tensor) != self.dtype and not converts:
            raise CheckpointError(f"an array was saved as {self.dtype}, not {tensor.dtype}")
        if converts or not tensor.is_contiguous():
            tensor.copy_(torch.as_tensor(self.read(), dtype=tensor.dtype))
        elif tensor.is_cpu:
            self.archive.read_into(self.start, _bytes_of(tensor.numpy()))
        elif self.nbytes:
            parts = tensor.view(-1).view(torch.uint8).split(_CHUNK)
            for part, chunk in zip(parts, self.archive.chunks(self.start, self.nbytes), strict=True):
                part.copy_(torch.frombuffer(chunk, dtype=torch.uint8))


Array = Tensor | np.ndarray | StoredArray


def write_archive(path: str | os.PathLike[str], tree: Any) -> None:
    arrays: list[Array] = []
    state = json.dumps(_encode(tree, arrays), separators=(",", ":"))
    header: dict[str, Any] = {"__metadata__": {"rlkit-format": str(FORMAT), "state": state}}
    end = 0
    for name, array in [*enumerate(arrays), ("sha256", np.empty(_DIGEST_BYTES, np.uint8))]:
        start, end = end, end + array.nbytes
        header[str(name)] = {
            "dtype": _CODES[_dtype_of(array)],
            "shape": array.shape,
            "data_offsets": (start, end),
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise CheckpointError(
            "the parts' state holds over 64 MiB of Python values. Keep large state in arrays"
        )
    digest = hashlib.sha256()
    try:
        with atomic_write(path) as file:
            for chunks in ([len(text).to_bytes(8, "little"), text], *map(_chunks_of, arrays)):
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            file.write(digest.digest())
    except OSError as error:
        raise CheckpointError(
            f"cannot write {path}: {error.strerror}. An earlier file there is unchanged"
        ) from error


def _dtype_of(array: Array) -> np.dtype[Any]:
    return np.dtype(str(array.dtype).removeprefix("torch."))


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _chunks_of(array: Array) -> Iterator[bytes | memoryview]:
    if isinstance(array, StoredArray):
        yield from array.archive.chunks(array.start, array.nbytes)
    elif isinstance(array, np.ndarray):
        yield _bytes_of(np.ascontiguousarray(array))
    elif array.is_cpu:
        yield from _chunks_of(array.numpy(force=True))
    else:
        for part in array.detach().reshape(-1).split(_CHUNK // array.itemsize):
            yield from _chunks_of(part.cpu())


def _encode(value: Any, arrays: list[Array]) -> Any:
    """JSON that keeps what JSON would lose: tuples, deques, NumPy's types, and keys that are not text."""
    if isinstance(value, np.generic) and value.dtype.name in DTYPE_NAMES:
        return {"$number": [value.dtype.name, value.item()]}
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, deque):
        return {"$deque": _encode([list(value), value.maxlen], arrays)}
    if isinstance(value, Prefix):
        value = value.tensor[: value.rows]
    if isinstance(value, Array) and str(value.dtype).removeprefix("torch.") in DTYPE_NAMES:
        arrays.append(value)
        is_tensor = value.is_tensor if isinstance(value, StoredArray) else isinstance(value, Tensor)
        return {"$tensor" if is_tensor else "$array": str(len(arrays) - 1)}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if not isinstance(value, Mapping):
        found = getattr(value, "dtype", type(value).__name__)
        raise CheckpointError(f"a part's state holds a {found}, but only JSON values and arrays can be saved")
    if all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: _encode(item, arrays) for key, item in value.items()}
    return {"$items": _encode([list(pair) for pair in value.items()], arrays)}


def _decode(value: Any, array: Any) -> Any:
    match value:
        case {"$tensor": name}:
            return array(name, True)
        case {"$array": name}:
            return array(name, False)
        case {"$tuple": items}:
            return tuple(_decode(items, array))
        case {"$deque": [items, longest]}:
            return deque(_decode(items, array), longest)
        case {"$number": [dtype, number]} if dtype in DTYPE_NAMES:
            return np.dtype(dtype).type(number)
        case {"$items": pairs}:
            return dict(_decode(pairs, array))
        case dict():
            return {key: _decode(item, array) for key, item in value.items()}
        case list():
            return [_decode(item, array) for item in value]
    return value
