"""A model's replay: its size, its file, and moving it from one agent to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.core.errors import CheckpointError
from rlkit.core.state import collect, read_all, restore


def _parts(agent: Agent) -> dict[str, Any]:
    trainer = agent.training.trainer
    return trainer.state_of(trainer.buffer)


def _form(agent: Agent) -> dict[str, Any]:
    """All that decides how records are laid out, but for the capacity."""
    layout = agent.spaces.layout
    assert agent.spec.buffer is not None
    return {
        "buffer": agent.spec.buffer.kind,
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

    @classmethod
    def of(cls, agent: Agent, buffer_size: int) -> "Replay":
        return cls(buffer_size, _form(agent), collect(_parts(agent)))

    def size(self) -> int:
        """The records of each env."""
        sizes = next(state["data"] for path, state in self.state.items() if path.endswith(".sizes"))
        return int(read_all(sizes).max())

    def pour_into(self, agent: Agent) -> None:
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
            f"replay_buffer has size(), full and buffer_size, but no {name!r}. To change what is kept or "
            "drawn, write a buffer and pass it as buffer="
        )
