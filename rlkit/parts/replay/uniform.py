"""Uniform replay."""

from typing import Any, Literal

from pydantic import Field, PositiveInt
from torch import Tensor

from rlkit.core.context import Context
from rlkit.core.data import Batch, Transition
from rlkit.parts.replay.ring import Ring
from rlkit.specs.slots import BufferSpec


class RingSpec(BufferSpec):
    """The fields and checks of any buffer that keeps its records in a `Ring`."""

    capacity: PositiveInt | None = None
    """The steps kept, over all envs. By default a million, or as many as fit in about 4 GB."""

    def check(self, agent: Any) -> None:
        if self.capacity is not None and self.capacity < agent.n_steps:
            raise ValueError(
                f"buffer.capacity {self.capacity} cannot hold one window of n_steps {agent.n_steps}"
            )


class UniformBuffer:
    def __init__(self, context: Context, spec: "Uniform") -> None:
        self.ring, self._stream, self._spec = Ring(context, spec.capacity), context.stream(), spec

    def add(self, transition: Transition) -> None:
        self.ring.add(transition)

    def sample(self, size: int) -> Batch:
        return self.ring.batch(
            self.ring.draw(self._stream, size, self._spec.recent_share, self._spec.recent_steps)
        )

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        """Errors do not change what is drawn."""


class Uniform(RingSpec):
    """The latest steps, each as likely to be drawn as any other."""

    kind: Literal["uniform"] = "uniform"
    recent_share: float = Field(default=1.0, gt=0, le=1)
    """Draw only from this latest share of the run, so that the memory grows with it."""
    recent_steps: PositiveInt = 10_000
    """Draw from at least this many latest steps, whatever `recent_share` is."""

    def build(self, context: Context) -> UniformBuffer:
        return UniformBuffer(context, self)
