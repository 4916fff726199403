"""The backend for CPUs."""

import hashlib
import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from rlkit.backends.history import History
from rlkit.backends.native import target
from rlkit.backends.native.cache import cached
from rlkit.backends.native.fusion import fuse
from rlkit.backends.native.plan import Plan, make_plan
from rlkit.backends.native.program import Program
from rlkit.backends.native.recording import record
from rlkit.backends.native.translation import translate
from rlkit.backends.native.trial import require_pass
from rlkit.backends.tracing import refusing, without_collections
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream


class NumbaStep:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.run: Callable[[], None] = self._prepare_and_run
        self._prepared = False

    def _prepare_and_run(self) -> None:
        self.prepare()
        self.run()

    def prepare(self) -> None:
        if not self._prepared:
            with refusing("The numba backend cannot load the step's machine code"):
                self.run, self._prepared = self.program.load(), True


def _history(fn: Callable[[], None], stream: Stream) -> History:
    history = record(fn, stream)
    history.require_same(record(fn, stream))
    return history


def _plan(history: History) -> Plan:
    statements, captured = translate(history)
    return make_plan(fuse(statements), captured)


def _afresh(fn: Callable[[], None], stream: Stream) -> Program:
    history = _history(fn, stream)
    return Program(_plan(history), history)


@cache
def _compiler_version() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    # A frozen application has no source to tell its version by.
    return hashlib.sha256(b"".join(file.read_bytes() for file in files) or os.urandom(32)).hexdigest()


def _overlaps(storages: list[torch.UntypedStorage]) -> list[tuple[int, int, int]]:
    """Each storage that shares memory with an earlier one, as two from one NumPy array do, and where."""
    spans = sorted((one.data_ptr(), one.nbytes(), number) for number, one in enumerate(storages))
    found, earlier = [], list[tuple[int, int, int]]()
    for start, size, number in spans:
        earlier = [span for span in earlier if span[0] + span[1] > start]
        found += [(number, other, start - begin) for begin, _, other in earlier]
        earlier.append((start, size, number))
    return sorted(found)


def _key(history: History) -> str:
    """All that a plan depends on."""
    facts = _compiler_version(), torch.__version__, torch.get_default_dtype(), target.host()
    return "\n".join([f"{facts} {_overlaps(history.captured)}", *history.lines()])


@cache
def _fault() -> str | None:
    """Why the compiler cannot be trusted here."""
    try:
        require_pass(_afresh)
    except Exception as error:
        return str(error) if isinstance(error, CompileError) else f"{type(error).__name__}: {error}"
    return None


class NumbaBackend:
    name = "numba"

    def __init__(self) -> None:
        if fault := _fault():
            raise CompileError(
                f"The numba backend failed its check with torch {torch.__version__} here: {fault}"
            )

    def compile(self, fn: Callable[[], None], stream: Stream) -> NumbaStep:
        # A collection would go over the many objects of a long step again and again.
        with refusing("The numba backend cannot compile the step"), without_collections():
            history = _history(fn, stream)
            plan = cached(_key(history), lambda: pickle.dumps(_plan(history)))
            return NumbaStep(Program(pickle.loads(plan), history))
