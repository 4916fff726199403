"""Hypothesis strategies for what parts are given. Examples are small plain values, which print well."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import gymnasium
import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn, SearchStrategy

from rlkit.core.data import Observation, observation_of
from rlkit.core.layout import Layout
from rlkit.envs import Spaces

__all__ = [
    "History",
    "Row",
    "gradients",
    "histories",
    "layout_of",
    "levels",
    "masks",
    "mixtures",
    "observation_spaces",
    "observations",
    "q_values",
    "rows",
    "seeds",
    "times",
    "values",
]

Outcome = Literal["goes on", "terminated", "truncated", "both", "abandoned"]
"""How a step ends. After `abandoned`, the next one starts an episode, though no flag was raised."""


@dataclass(frozen=True)
class Row:
    """One row of a batch, with the Q-values around it. Those left out are zeros, and masks allow all."""

    target_next: list[float]
    online_next: list[float] | None = None
    target_now: list[float] | None = None
    mask: list[bool] | None = None
    next_mask: list[bool] | None = None
    action: int = 0
    next_action: int = 0
    reward: float = 0.0
    discount: float = 1.0


@dataclass(frozen=True)
class History:
    """What a buffer is given."""

    outcomes: list[list[Outcome]]
    """`[time][env]`."""
    n_steps: int = 1
    capacity: int = 64
    resets_take_a_step: bool = False
    """Whether a row that is not live follows each episode's end."""
    observation: Literal["vector", "dict", "frames"] = "vector"


def seeds() -> SearchStrategy[int]:
    return st.integers(0, 999)


def values() -> SearchStrategy[float]:
    """Rewards and Q-values: few enough for ties, and large enough to overflow an exponential."""
    return st.sampled_from([0.0, 1.0, -1.0, 2.0, 0.5, -3.0, 10.0, -100.0, 100.0])


@cache
def q_values(n_actions: int) -> SearchStrategy[list[float]]:
    return st.lists(values(), min_size=n_actions, max_size=n_actions)


@cache
def masks(n_actions: int, *, may_be_empty: bool = False) -> SearchStrategy[list[bool]]:
    hidden = st.integers(0, 2**n_actions - 2 + may_be_empty)
    return hidden.map(lambda bits: [not bits >> action & 1 for action in range(n_actions)])


def levels() -> SearchStrategy[float]:
    """Exploration levels, with both ends."""
    return st.sampled_from([0.5, 0.0, 1.0, 0.1, 0.01])


def times() -> SearchStrategy[int]:
    """Steps or episodes, of every size up to 10 ** 12."""
    return st.builds(lambda digits, power: digits * 10**power, st.integers(0, 100), st.integers(0, 10))


@st.composite
def _row(draw: DrawFn, n_actions: int) -> Row:
    def legal(mask: list[bool]) -> int:
        return draw(st.sampled_from([action for action in range(n_actions) if mask[action]] or [0]))

    discount = draw(st.sampled_from([0.9, 0.0, 1.0]))
    mask, next_mask = draw(masks(n_actions)), draw(masks(n_actions, may_be_empty=discount == 0))
    first, second, third = (draw(q_values(n_actions)) for _ in range(3))
    return Row(first, second, third, mask, next_mask, legal(mask), legal(next_mask), draw(values()), discount)


@st.composite
def rows(draw: DrawFn, size: int | None = None) -> list[Row]:
    """A batch for a rule or a policy, of 1 to 3 rows unless `size` is given. A terminal mask may be empty."""
    row = _row(draw(st.sampled_from([2, 3, 4, 1])))
    return [draw(row) for _ in range(size or draw(st.integers(1, 3)))]


def mixtures() -> SearchStrategy[list[tuple[float, float]]]:
    """One row's target, as pairs of a value and its probability."""
    atoms = st.lists(st.tuples(values(), st.integers(1, 3)), min_size=1, max_size=3)
    return atoms.map(lambda pairs: [(value, mass / sum(m for _, m in pairs)) for value, mass in pairs])


def gradients() -> SearchStrategy[list[list[float]]]:
    """`[step][weight]`, for three weights."""
    element = st.sampled_from([0.0, 1.0, -1.0, 1e-20, 0.01, -1e4])
    return st.lists(st.lists(element, min_size=3, max_size=3), min_size=1, max_size=4)


@st.composite
def histories(draw: DrawFn) -> History:
    """Up to 12 steps of up to 3 envs, with every kind of ending, and often more than the capacity."""
    n_envs, n_steps = draw(st.integers(1, 3)), draw(st.sampled_from([3, 1, 2]))
    kinds: list[Outcome] = ["goes on"] * 4
    outcome = st.sampled_from([*kinds, "terminated", "truncated", "both", "abandoned"])
    length = draw(st.sampled_from([1, 2, 3, 5, 8, 12]))
    return History(
        outcomes=[[draw(outcome) for _ in range(n_envs)] for _ in range(length)],
        n_steps=n_steps,
        capacity=n_envs * draw(st.sampled_from([3, 4, 16])),
        resets_take_a_step=draw(st.booleans()),
        observation=draw(st.sampled_from(["vector", "dict", "frames"])),
    )


def observation_spaces() -> SearchStrategy[gymnasium.Space]:
    """Vectors, labels, images and a Dict."""
    spaces = gymnasium.spaces
    vector, label = spaces.Box(-1, 1, (2,)), spaces.Discrete(4)
    images = spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Box(0, 255, (2, 36, 36), np.uint8)
    return st.sampled_from([vector, label, *images, spaces.Dict(place=vector, room=label)])


def layout_of(space: gymnasium.Space, n_actions: int) -> Layout:
    """What parts are told about an env with this observation space and with masks."""
    return Spaces(space, gymnasium.spaces.Discrete(n_actions), masked=True).layout


def observations(layout: Layout, size: int, seed: int) -> Observation:
    """A batch within the bounds of `layout`, and within a thousand of zero."""
    random, leaves = np.random.default_rng(seed), {}
    for name, leaf in layout.leaves.items():
        low, high = (np.clip(np.asarray(side, float), -1000, 1000) for side in (leaf.low, leaf.high))
        whole = leaf.integral or leaf.dtype != "float32"
        drawn = random.uniform(low, high + whole, (size, *leaf.shape))
        leaves[name] = torch.from_numpy((np.floor(drawn) if whole else drawn).astype(leaf.dtype))
    return observation_of(leaves)
