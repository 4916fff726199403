"""A naive replay of Python lists, which buffers are compared with."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import torch

from rlkit.core.data import Batch, Observation, Transition, leaves_of, observation_of
from rlkit.core.layout import PLAIN, Layout
from rlkit.envs import Spaces
from rlkit.testing.strategies import History

GAMMA = 0.5
_ACTIONS = 3
_VECTOR = gymnasium.spaces.Box(0, 255, (1,))
_SPACES: dict[str, gymnasium.Space] = {
    "vector": _VECTOR,
    "dict": gymnasium.spaces.Dict(label=gymnasium.spaces.Discrete(256), vector=_VECTOR),
    "frames": gymnasium.spaces.Box(0, 255, (2, 8, 8), np.uint8),
}


@dataclass(frozen=True)
class State:
    """No two states share a number, and all else about a state follows from it."""

    number: int
    previous: int

    @property
    def action(self) -> int:
        return self.number % _ACTIONS

    @property
    def mask(self) -> list[bool]:
        return [action != (self.number + 1) % _ACTIONS for action in range(_ACTIONS)]


@dataclass(frozen=True)
class Record:
    time: int
    env: int
    state: State
    reached: State
    terminated: bool
    truncated: bool
    episode: list["Record"] = field(compare=False, repr=False)
    """Empty for a row that is not live."""

    @property
    def reward(self) -> float:
        return float(self.state.number)

    def __str__(self) -> str:
        return f"the step of env {self.env} at time {self.time}"


@dataclass(frozen=True)
class Drawn:
    """One row of a sampled batch. An observation is its state's number, or None if no state looks so."""

    state: int | None
    mask: list[bool]
    action: int
    reward: float
    discount: float
    reached: int | None
    next_mask: list[bool]
    next_action: int
    weight: float


class ListReplay:
    """Plays a history, and remembers every step of it."""

    def __init__(self, history: History) -> None:
        self._history = history
        stack_axis = 0 if history.observation == "frames" else None
        space, actions = _SPACES[history.observation], gymnasium.spaces.Discrete(_ACTIONS)
        self.layout: Layout = Spaces(space, actions, masked=True, stack_axis=stack_axis).layout
        self.records: dict[int, Record] = {}
        """Every row so far, live or not, by its state's number."""
        self._numbers: dict[bytes, int] = {}
        self._count = 0

    def _state_after(self, previous: State | None) -> State:
        self._count += 1
        return State(self._count, previous.number if previous else self._count)

    def play(self) -> Iterator[Transition]:
        history = self._history
        episodes: list[list[Record]] = [[] for _ in history.outcomes[0]]
        resetting: set[int] = set()
        for time, outcomes in enumerate(history.outcomes):
            rows = []
            for env, outcome in enumerate(outcomes):
                episode = episodes[env]
                state = episode[-1].reached if episode else self._state_after(None)
                flags = outcome in ("terminated", "both"), outcome in ("truncated", "both")
                rows.append(Record(time, env, state, self._state_after(state), *flags, episode))
                self.records[state.number] = rows[-1]
                if env in resetting:
                    resetting.remove(env)
                    episodes[env] = []
                    continue
                episode.append(rows[-1])
                if outcome != "goes on":
                    episodes[env] = []
                if history.resets_take_a_step and any(flags):
                    resetting.add(env)
            yield self._transition(rows)

    def _transition(self, rows: list[Record]) -> Transition:
        return Transition(
            obs=self._observation([row.state for row in rows]),
            mask=torch.tensor([row.state.mask for row in rows]),
            first=torch.tensor([row.episode[:1] == [row] for row in rows]),
            action=torch.tensor([row.state.action for row in rows]),
            reward=torch.tensor([row.reward for row in rows]),
            next_obs=self._observation([row.reached for row in rows]),
            next_mask=torch.tensor([row.reached.mask for row in rows]),
            next_action=torch.tensor([row.reached.action for row in rows]),
            terminated=torch.tensor([row.terminated for row in rows]),
            truncated=torch.tensor([row.truncated for row in rows]),
            live=torch.tensor([bool(row.episode) for row in rows]),
        )

    def _observation(self, states: list[State]) -> Observation:
        numbers = torch.tensor([[state.previous, state.number] for state in states])
        obs = observation_of(
            {
                "vector": {PLAIN: numbers[:, 1:].float()},
                "dict": {"label": numbers[:, 1], "vector": numbers[:, 1:].float()},
                "frames": {PLAIN: numbers.byte()[..., None, None].repeat(1, 1, 8, 8)},
            }[self._history.observation]
        )
        self._numbers.update(zip(self._keys(obs), (state.number for state in states), strict=True))
        return obs

    def _keys(self, obs: Observation) -> list[bytes]:
        arrays = [leaves_of(obs)[name].numpy() for name in self.layout.leaves]
        return [b"".join(part.tobytes() for part in row) for row in zip(*arrays, strict=True)]

    def read(self, batch: Batch) -> list[Drawn]:
        """The rows of a batch that count: those with a weight."""
        fields: dict[str, Any] = batch._asdict()
        states, reached = (
            [self._numbers.get(key) for key in self._keys(fields[n])] for n in ("obs", "next_obs")
        )
        before = (fields[name].tolist() for name in ("mask", "action", "reward", "discount"))
        after = (fields[name].tolist() for name in ("next_mask", "next_action", "weight"))
        return [row for row in map(Drawn, states, *before, reached, *after) if row.weight != 0]

    def window(self, record: Record) -> list[Record]:
        """Up to n steps from `record` on, as far as its episode has been played."""
        start = record.episode.index(record)
        return record.episode[start : start + self._history.n_steps]

    def complete(self) -> list[Record]:
        """The live records whose windows no later step can lengthen."""
        windows = [self.window(record) for record in self.records.values() if record.episode]
        return [
            w[0] for w in windows if len(w) == self._history.n_steps or w[-1].terminated or w[-1].truncated
        ]
