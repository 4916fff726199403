"""Small random MDPs whose optimal values are known exactly."""

from bisect import bisect
from typing import Any, Literal, get_args

import gymnasium
import numpy as np

from rlkit.core.arguments import require_count
from rlkit.core.errors import SpecError
from rlkit.specs.spec import suggest

Appearance = Literal["vector", "label", "image"]
MAX_STATES = MAX_ACTIONS = 256
_SUCCESSORS = 3


class RandomMDP(gymnasium.Env):
    """Each action leads to one of three states, or ends the episode. Episodes start anywhere.

    Args:
        n_states: At most 256, like `n_actions`.
        seed: Chooses the MDP. The seed of `reset` chooses only what happens in it.
        reward_noise: The deviation of a normal noise on each reward. Mean rewards lie in [-1, 1].
        termination: The mean chance that a step ends the episode.
        time_limit: The steps after which an episode is truncated.
        masked: Whether some actions are illegal, as `info["action_mask"]` tells.
        observation: A state's number (`label`), or its indicator as a `vector` or an `image`.
    """

    replayable = True

    def __init__(
        self,
        n_states: int = 6,
        n_actions: int = 3,
        *,
        seed: int = 0,
        reward_noise: float = 0.0,
        termination: float = 0.2,
        time_limit: int = 10,
        masked: bool = False,
        observation: Appearance = "label",
    ) -> None:
        n_states, n_actions = require_count("n_states", n_states, 1), require_count("n_actions", n_actions, 1)
        for name, value, valid, rule in (
            ("n_states", n_states, n_states <= MAX_STATES, f"at most {MAX_STATES}"),
            ("n_actions", n_actions, n_actions <= MAX_ACTIONS, f"at most {MAX_ACTIONS}"),
            ("reward_noise", reward_noise, 0 <= reward_noise < np.inf, "finite and at least 0"),
            ("termination", termination, 0 <= termination <= 1, "from 0 to 1"),
        ):
            if not valid:
                raise SpecError(f"{name} must be {rule}, not {value!r}")
        self._noise, self._masked = reward_noise, masked
        self._time_limit = require_count("time_limit", time_limit, 1)
        self.observations, self.observation_space = _observations(n_states, observation)
        """`observations[s]` is what the agent sees in state s."""
        self.action_space = gymnasium.spaces.Discrete(n_actions)

        random, pairs = np.random.default_rng(require_count("seed", seed)), (n_states, n_actions)
        self.rewards = random.uniform(-1, 1, pairs)
        """`[S, A]`: the mean reward."""
        ends = termination + min(termination, 1 - termination) * random.uniform(-0.5, 0.5, pairs)
        reached = np.eye(n_states)[random.integers(n_states, size=(*pairs, _SUCCESSORS))]
        moves = (random.dirichlet(np.ones(_SUCCESSORS), pairs)[..., None] * reached).sum(2)
        self.transitions = moves * (1 - ends[..., None])
        """`[S, A, S]`: the chance of going on to each state. What is missing from one is termination."""
        self.legal = (random.random(pairs) < 0.6) | (not masked)
        """`[S, A]`."""
        self.legal[range(n_states), random.integers(n_actions, size=n_states)] = True
        self._thresholds = self.transitions.cumsum(-1).tolist()
        self._state = self._steps = 0

    def q_star(self, gamma: float) -> np.ndarray:
        """The optimal values `[S, A]`, by policy iteration. An illegal action's is NaN."""
        if not 0 <= gamma <= 1 or gamma * self.transitions.sum(-1).max() > 1 - 1e-9:
            raise SpecError(f"gamma must be from 0 to 1, and below 1 if nothing terminates, not {gamma!r}")
        states, policy = np.arange(len(self.rewards)), self.legal.argmax(1)
        while True:
            system = np.eye(len(states)) - gamma * self.transitions[states, policy]
            values = np.linalg.solve(system, self.rewards[states, policy])
            q = np.where(self.legal, self.rewards + gamma * self.transitions @ values, np.nan)
            if np.allclose(np.nanmax(q, axis=1), values, rtol=1e-12, atol=1e-12):
                return q
            policy = np.nanargmax(q, axis=1)

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        info = {"action_mask": self.legal[self._state].astype(np.int8)} if self._masked else {}
        return self.observations[self._state].copy(), info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = int(self.np_random.integers(len(self.rewards))), 0
        return self._seen()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self.rewards[self._state, action] + self._noise * self.np_random.standard_normal()
        reached = bisect(self._thresholds[self._state][action], self.np_random.random())
        terminated = reached == len(self.rewards)
        # The last observation looks like an ordinary state, so an agent that bootstraps from it goes wrong.
        self._state, self._steps = self._state if terminated else reached, self._steps + 1
        obs, info = self._seen()
        return obs, float(reward), terminated, not terminated and self._steps >= self._time_limit, info


def _observations(n_states: int, appearance: Appearance) -> tuple[np.ndarray, gymnasium.Space]:
    if appearance == "label":
        return np.arange(n_states), gymnasium.spaces.Discrete(n_states)
    if appearance == "vector":
        return np.eye(n_states, dtype=np.float32), gymnasium.spaces.Box(0, 1, (n_states,))
    if appearance != "image":
        raise SpecError(f"unknown observation {appearance!r}. {suggest(appearance, get_args(Appearance))}")
    side = max(8, int(np.ceil(np.sqrt(n_states))))
    images = 255 * np.eye(n_states, side * side, dtype=np.uint8).reshape(n_states, side, side, 1)
    return images, gymnasium.spaces.Box(0, 255, (side, side, 1), np.uint8)
