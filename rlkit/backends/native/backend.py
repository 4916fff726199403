"""The backend for CPUs."""

from collections.abc import Callable

from rlkit.backends.native import jit
from rlkit.backends.native.fusion import fuse
from rlkit.backends.native.program import Program
from rlkit.backends.native.tracer import trace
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
            self.run, self._prepared = jit.load(self.program), True

    def wait(self) -> None:
        pass


class NumbaBackend:
    name = "numba"

    def compile(self, fn: Callable[[], None], stream: Stream) -> NumbaStep:
        return NumbaStep(Program(fuse(trace(fn, stream))))
