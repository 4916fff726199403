"""A model's replay: its size, its file, and moving it from one agent to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.core.errors import CheckpointError
from rlkit.core.state import collect, read_all, restore
from rlkit.sb3.normalizing import NormalizingBuffer
from rlkit.sb3.parts import Normalized


def _parts(agent: Agent) -> dict[str, Any]:
    trainer = agent.training.trainer
    if not isinstance(trainer.buffer, NormalizingBuffer):
        return trainer.state_of(trainer.buffer)
    # The records are raw, so they move freely between models with and without a VecNormalize.
    parts = trainer.state_of(trainer.buffer.inner)
    return {path.replace(".inner", "", 1): part for path, part in parts.items()}


def _form(agent: Agent) -> dict[str, Any]:
    """All that decides how records are laid out, but for the capacity."""
    layout, buffer = agent.spaces.layout, agent.spec.buffer
    assert buffer is not None
    return {
        "buffer": (buffer.inner if isinstance(buffer, Normalized) else buffer).kind,
        "number of envs": agent.n_envs,
        "number of actions": layout.n_actions,
        "observation": [(name, leaf.shape, leaf.dtype) for name, leaf in layout.leaves.items()],
        "frame stacking": [leaf.stack_axis for leaf in layout.leaves.values()],
    }


@dataclass(frozen=True)
class Replay:
    """The records of an agent, or of a file."""

    buffer_size: int
    form: dict[str, Any]
    state: dict[str, Any]
    is_raw: bool = False
    """Whether it is known that no `VecNormalize` has changed the records."""

    @classmethod
    def of(cls, agent: Agent, buffer_size: int) -> "Replay":
        return cls(buffer_size, _form(agent), collect(_parts(agent)), is_raw=True)

    def size(self) -> int:
        """The records of each env."""
        sizes = next(state["data"] for path, state in self.state.items() if path.endswith(".sizes"))
        return int(read_all(sizes).max())

    def pour_into(self, agent: Agent) -> None:
        if isinstance(agent.spec.buffer, Normalized) and not self.is_raw:
            raise CheckpointError(
                "an earlier rlkit saved the replay, and kept its records as VecNormalize had scaled them, so "
                "they would be scaled twice. Go on without it: learn fills a new replay"
            )
        for name, wanted in _form(agent).items():
            if self.form[name] != wanted:
                raise CheckpointError(
                    f"the replay does not fit: its {name} is {self.form[name]!r}, but here it is {wanted!r}. "
                    "Use the env and arguments that filled it, or DQN.load(path, env) for an empty replay"
                )
        restore(_parts(agent), self.state)


class ReplayView:
    """What `DQN.replay_buffer` shows. The records themselves live in the agent's compiled steps."""

    def __init__(self, replay: Callable[[], Replay | None], rows: int) -> None:
        self._replay, self.buffer_size = replay, rows

    def size(self) -> int:
        return replay.size() if (replay := self._replay()) else 0

    @property
    def full(self) -> bool:
        return self.size() == self.buffer_size

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"replay_buffer has size(), full and buffer_size, but no {name!r}. A callback finds each "
            "step in its locals, DQN.load(path, env) gives an empty replay, and to change what is kept or "
            "drawn, write a buffer and pass it as buffer="
        )
