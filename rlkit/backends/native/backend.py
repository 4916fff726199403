"""The backend for CPUs."""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch

from rlkit.backends.native.expr import Buffer, Index, Place, load
from rlkit.backends.native.fusion import fuse
from rlkit.backends.native.graph import Graph
from rlkit.backends.native.loop import Loop, Store
from rlkit.backends.native.program import Program
from rlkit.backends.native.strides import settle
from rlkit.backends.native.tracer import trace
from rlkit.backends.native.trial import require_pass
from rlkit.backends.tracing import History, refusing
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


def _trace_alone(fn: Callable[[], None], stream: Stream) -> tuple[Graph, History]:
    """A trace of a step that keeps none of its results, as a replay would never renew them."""
    graph = Graph()
    try:
        history = trace(fn, stream, graph)
        if graph.outliving():
            gc.collect()
        if graph.outliving():
            raise CompileError(
                "The step keeps a tensor that it computed, as `self.x = ...` or `.backward()` does. "
                "Make the tensor beforehand and write to it in place, with `self.x.copy_(...)`."
            )
    except CompileError:
        with suppress(Exception):  # The first reason is the one to give.
            _fill_placeholders(graph)
        raise
    return graph, history


def _fill_placeholders(graph: Graph) -> None:
    """Gives values to what a refused step has kept, as it may go on to run eagerly. Writes no state."""
    kept = graph.outliving()
    for contents in kept:
        settle(graph, contents)
    loops = [loop for loop in graph.loops if loop.stores[0].place.buffer.storage is None]
    for contents in kept:
        storage, at = contents.storage, Index.axis(0)
        if contents.buffer and storage.nbytes():
            target = Place(Buffer(storage.data_ptr(), storage.nbytes(), storage), torch.uint8, at)
            value = load(Place(contents.buffer, torch.uint8, at))
            loops.append(Loop((storage.nbytes(),), (Store(target, value),)))
    if kept:
        Program(fuse(loops)).load()()


def _lower(fn: Callable[[], None], stream: Stream) -> Program:
    graph, history = _trace_alone(fn, stream)
    history.require_same(_trace_alone(fn, stream)[1])
    return Program(fuse(graph.loops))


@cache
def _fault() -> str | None:
    """Why the compiler cannot be trusted here."""
    try:
        require_pass(_lower)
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
        with refusing("The numba backend cannot compile the step"):
            return NumbaStep(_lower(fn, stream))
