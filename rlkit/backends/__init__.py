"""Ways to run a step: a function of no arguments that updates the tensors it closes over, in place."""

from collections.abc import Callable
from importlib import import_module
from typing import Literal, Protocol

from rlkit.backends.dry_run import check_traceable
from rlkit.backends.tracing import refusing
from rlkit.core.random import Stream

__all__ = ["Backend", "BackendName", "Step", "check_traceable", "get_backend"]

BackendName = Literal["eager", "numba", "cuda-graph"]


class Step(Protocol):
    @property
    def run(self) -> Callable[[], None]:
        """Runs the step once. Look it up after `prepare` for the fastest call."""

    def prepare(self) -> None:
        """Does the slow part of compiling now. Otherwise the first `run` does.

        Changes no tensor. Raises `CompileError` if the code cannot be loaded.
        """


class Backend(Protocol):
    name: str

    def compile(self, fn: Callable[[], None], stream: Stream) -> Step:
        """Changes no tensor. Torch's own random operations in `fn` will draw from `stream`.

        Raises `CompileError`, naming the operation, if this backend cannot run `fn`.
        """


_CLASSES = {
    "eager": ("eager", "EagerBackend"),
    "numba": ("native.backend", "NumbaBackend"),
    "cuda-graph": ("cuda_graph", "CudaGraphBackend"),
}


def get_backend(name: BackendName) -> Backend:
    """Raises `CompileError`, with the reason, if the backend does not work on this system."""
    module, backend = _CLASSES[name]
    with refusing(f"The {name} backend cannot start"):
        return getattr(import_module(f"{__name__}.{module}"), backend)()
