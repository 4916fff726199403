"""The backend for NVIDIA GPUs: the kernels that eager torch launches, recorded once and replayed."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rlkit.backends.dry_run import check_traceable
from rlkit.backends.history import is_literal, leaves
from rlkit.backends.tracing import StreamDraws, without_collections
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream

_WARM_UP_RUNS = 3
_CPU = torch.device("cpu")


def _refuse_host_work(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A graph repeats nothing that happens on the host."""
    on_host = kwargs.get("device") == _CPU or any(x.device == _CPU for x in leaves((*args, *kwargs.values())))
    if is_literal(op, args) or (on_host and not op.is_view):
        raise CompileError(f"{op} uses a tensor on the CPU, which a CUDA graph cannot. Keep it on the GPU.")
    name = op.overloadpacket.__name__
    by_mask = name.startswith("index_put") and any(x.dtype == torch.bool for x in leaves(args[1]))
    if by_mask or name == "_linalg_check_errors":
        raise CompileError(f"{op} waits for a result on the host, which a CUDA graph cannot.")


def check_capturable(fn: Callable[[], None], stream: Stream) -> None:
    """Raises `CompileError` unless a graph could replay `fn`. Its tensors may be on the meta device."""
    check_traceable(fn, stream, _refuse_host_work)


@contextmanager
def _apart_from_other_graphs() -> Iterator[None]:
    """Destroying a graph breaks a capture in progress, and frees its stream's cuBLAS workspace.

    So nothing is collected meanwhile, and the workspace is made anew, in the graph's own memory.
    """
    gc.collect()
    with without_collections():
        torch._C._cuda_clearCublasWorkspaces()
        yield
        torch._C._cuda_clearCublasWorkspaces()


class CudaGraphStep:
    """The first runs are real and eager. They warm torch's libraries up, so no state has to be put back."""

    def __init__(self, fn: Callable[[], None], stream: Stream) -> None:
        self._fn, self._draws, self._device = fn, StreamDraws(stream), stream.state.device
        self._side = torch.cuda.Stream(self._device)
        self._graph = torch.cuda.CUDAGraph()
        self._runs = 0
        self.run: Callable[[], None] = self._warm_up

    def _warm_up(self) -> None:
        self._runs += 1
        if self._runs <= _WARM_UP_RUNS:
            main = torch.cuda.current_stream(self._device)
            self._side.wait_stream(main)
            with torch.cuda.stream(self._side), self._draws:
                self._fn()
            main.wait_stream(self._side)
            return
        if self.run == self._warm_up:
            self._capture()
            self.run = self._graph.replay
        self._graph.replay()

    def _capture(self) -> None:
        """It runs no kernel, so after a failure the step can still run eagerly."""
        # A capture that fails leaves its own stream as the current one.
        back_to_main = torch.cuda.stream(torch.cuda.current_stream(self._device))
        capture = torch.cuda.graph(self._graph, stream=self._side, capture_error_mode="thread_local")
        try:
            with (
                torch.cuda.device(self._device),
                back_to_main,
                _apart_from_other_graphs(),
                capture,
                self._draws,
            ):
                self._fn()
        except (RuntimeError, AttributeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise CompileError(f"The step cannot be captured in a CUDA graph: {reason}") from error

    def prepare(self) -> None:
        pass


class CudaGraphBackend:
    name = "cuda-graph"

    def compile(self, fn: Callable[[], None], stream: Stream) -> CudaGraphStep:
        check_capturable(fn, stream)
        if not stream.state.is_cuda:
            raise CompileError("The cuda-graph backend needs a step whose stream is on a GPU.")
        return CudaGraphStep(fn, stream)
