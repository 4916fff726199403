"""The reference backend: it calls the step as it is."""

from collections.abc import Callable

from rlkit.backends.tracing import StreamDraws
from rlkit.core.random import Stream


class EagerStep:
    def __init__(self, fn: Callable[[], None], stream: Stream) -> None:
        self._fn = fn
        self._draws = StreamDraws(stream)
        self.run: Callable[[], None] = self._run_watched

    def _run_watched(self) -> None:
        with self._draws:
            self._fn()
        # Watching each operation is slow, so it stops once a run shows that nothing draws.
        if not self._draws.needed:
            self.run = self._fn

    def prepare(self) -> None:
        pass


class EagerBackend:
    name = "eager"

    def compile(self, fn: Callable[[], None], stream: Stream) -> EagerStep:
        return EagerStep(fn, stream)
