"""How a run is watched: the callback interface, and calling each callback when it is due."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from rlkit.core.arguments import require_count
from rlkit.core.errors import SpecError
from rlkit.engine import EpisodeRecord


class Callback:
    """Override what you need. Each method gets the `Agent` between two steps, and may call `stop` on it."""

    every: int | None = 1
    """`on_step` is called each time `agent.num_timesteps` passes a multiple of this."""

    def on_start(self, agent: Any) -> None:
        """`learn` begins."""

    def on_episode(self, agent: Any, episode: EpisodeRecord) -> bool | None:
        """Return False to stop."""
        return None

    def on_step(self, agent: Any) -> bool | None:
        """Return False to stop."""
        return None

    def on_end(self, agent: Any, failed: bool) -> None:
        """`learn` ends. `failed` is true if an exception ended it; a first Ctrl-C is not a failure."""


class _Function(Callback):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def on_step(self, agent: Any) -> Any:
        return self._function(agent)


CallbackLike: TypeAlias = Callback | Callable[[Any], Any]


def as_callbacks(given: CallbackLike | Iterable[CallbackLike] | None) -> list[Callback]:
    """A plain function is called with the agent after every step."""
    items = [] if given is None else given if isinstance(given, Iterable) else [given]
    callbacks = []
    for item in items:
        if isinstance(item, type) or not (isinstance(item, Callback) or callable(item)):
            raise SpecError(
                f"a callback is an rlkit.Callback object or a function of the agent, not {item!r}"
            )
        callbacks.append(item if isinstance(item, Callback) else _Function(item))
    return callbacks


class Dispatcher:
    """Knows the next step at which any callback is due, so that the loop need not ask each one."""

    def __init__(self, agent: Any, callbacks: list[Callback]) -> None:
        self._agent, self._callbacks = agent, callbacks
        self._periodic = [
            (callback, require_count(f"{type(callback).__name__}.every", callback.every, least=1))
            for callback in callbacks
            if callback.every is not None and type(callback).on_step is not Callback.on_step
        ]
        self._due = [(agent.num_timesteps // every + 1) * every for _, every in self._periodic]
        self.next_step: float = min(self._due, default=math.inf)

    def __call__(self, episodes: list[EpisodeRecord]) -> None:
        for episode in episodes:
            for callback in self._callbacks:
                self._obey(callback.on_episode(self._agent, episode))
        if (steps := self._agent.clock.steps) >= self.next_step:
            self._on_step(steps)

    def _on_step(self, steps: int) -> None:
        for index, (callback, every) in enumerate(self._periodic):
            if steps >= self._due[index]:
                self._due[index] = (steps // every + 1) * every
                self._obey(callback.on_step(self._agent))
        self.next_step = min(self._due)

    def _obey(self, answer: Any) -> None:
        if answer is not None and not answer:
            self._agent.stop()
