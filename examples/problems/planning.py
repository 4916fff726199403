"""The best policy of a small problem whose rules are known."""

from collections.abc import Callable, Hashable, Iterable

import numpy as np
from scipy.sparse import coo_array

Outcomes = Iterable[tuple[float, float, Hashable]]
"""The chance, the reward and the next state of each. An illegal action has none."""


def plan(
    states: Iterable[Hashable], n_actions: int, outcomes: Callable[..., Outcomes]
) -> dict[Hashable, int]:
    """The action for each state that earns the most for a step in the long run, by value iteration."""
    place = {state: index for index, state in enumerate(states)}
    rows = [
        (index * n_actions + action, place[later], chance, chance * reward)
        for state, index in place.items()
        for action in range(n_actions)
        for chance, reward, later in outcomes(state, action)
    ]
    choices, ends, chances, shares = map(np.array, zip(*rows, strict=True))
    moves = coo_array((chances, (choices, ends)), shape=(len(place) * n_actions, len(place))).tocsr()
    rewards = np.where(moves.sum(1) > 0, np.bincount(choices, shares, moves.shape[0]), -np.inf)
    values = np.zeros(len(place))
    for _ in range(3000):
        q = (rewards + moves @ values).reshape(-1, n_actions)
        values = q.max(1) - q.max()
    return dict(zip(place, q.argmax(1).tolist(), strict=True))


def draw(generator: np.random.Generator, outcomes: Outcomes) -> tuple[float, Hashable]:
    """The reward and the next state of one outcome, drawn by its chance."""
    left = generator.random()
    for chance, reward, later in outcomes:  # noqa: B007
        if (left := left - chance) < 0:
            break
    return reward, later
