"""The two ways to resume a vector env: by replaying all its envs together, or by their states."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from rlkit.core.random import derive_seed
from rlkit.envs.resuming.origins import Origin
from rlkit.envs.resuming.stack import MAX_REPLAY, TOO_LONG, Stack

SEED_RANGE = 2**31 - 2**20
"""ALE takes seeds below 2**31, and env i adds i."""
_MAX_ACTIONS_KEPT = 2**24


def can_replay(outer: Stack, members: list[Stack]) -> bool:
    is_declared = any(layer.replayable for layer in outer.layers)
    are_pure = outer.is_replayed and (is_declared or all(stack.is_replayed for stack in members))
    return are_pure and not any(stack.saves for stack in (outer, *members))


class Journal:
    """The latest actions of all envs, and each env's origin among them.

    Args:
        members: Those that show their generators, if they can be reset one by one.
        reseed_interval: The steps after which an env's next episode gets a new seed; zero for never.
    """

    def __init__(self, n_envs: int, members: list[Stack], can_restart: bool, reseed_interval: int) -> None:
        self._members, self._can_restart = members if can_restart else [], can_restart
        self._interval = reseed_interval
        self._log = deque[bytes](maxlen=min(MAX_REPLAY, _MAX_ACTIONS_KEPT // n_envs))
        self._origins: list[Origin | None] = [None] * n_envs
        self._ages = np.zeros(n_envs, np.int64)
        """How many rows of the log each env has stepped since its origin."""
        self._coming: dict[int, Origin] = {}

    def before_reset(self, seed: int | None) -> int | None:
        """Of all envs. Returns the seed to use."""
        seed = self._next_seed(0) if seed is None and self._interval else seed
        for env in range(len(self._ages)):
            self._begin(env, self._origin(env) if seed is None else seed + env)
        return seed

    def before_step(self, actions: np.ndarray) -> None:
        self._log.append(actions.tobytes())
        self._ages += 1

    def is_due(self, env: int) -> bool:
        return bool(0 < self._interval <= self._ages[env])

    def before_restart(self, env: int) -> int | None:
        """Of one env. Returns the seed to use."""
        seed = self._next_seed(env) if self._interval else None
        if self._can_restart:
            self._begin(env, self._origin(env) if seed is None else seed)
        return seed

    def after_next_step(self, were_reset: np.ndarray, will_reset: np.ndarray) -> None:
        """A next-step env shows its generator after its episode's last step, and resets in the next."""
        if self._members:
            for env in self._coming.keys() & were_reset.nonzero()[0].tolist():
                self._begin(env, self._coming[env])
            self._coming = {env: self._members[env].origin() for env in will_reset.nonzero()[0].tolist()}

    def _begin(self, env: int, origin: Origin | None) -> None:
        self._origins[env], self._ages[env] = origin, 0

    def _origin(self, env: int) -> Origin | None:
        return self._members[env].origin() if self._members else None

    def _next_seed(self, env: int) -> int:
        return derive_seed(0, f"after {self._origins[env]}") % SEED_RANGE

    def state_dict(self) -> dict[str, Any]:
        log, members = np.frombuffer(b"".join(self._log), np.int64).reshape(-1, len(self._ages)), []
        for env, (origin, age) in enumerate(zip(self._origins, self._ages, strict=True)):
            is_whole = origin is not None and age <= len(log)
            actions = log[len(log) - age :, env].astype(np.int32) if is_whole else None
            members.append({"origin": origin, "actions": actions})
        return {"members": members}

    def decline(self, state: dict[str, Any]) -> str | None:
        logs = [member.get("actions") for member in state["members"]]
        if any(log is None or len(log) > MAX_REPLAY for log in logs):
            return f"{TOO_LONG}. Envs that rlkit makes from an id or a function replay only an episode"
        in_step = isinstance(state["members"][0]["origin"], int) and len(set(map(len, logs))) == 1
        return None if self._can_restart or in_step else "this kind of vector env cannot reset one env alone"

    def replay(
        self,
        state: dict[str, Any],
        reset: Callable[[int | None], None],
        restart: Callable[[int, int | None], None],
        step: Callable[[np.ndarray], None],
    ) -> None:
        """The envs step together, so one with a later origin idles, on -1, until its turn comes."""
        origins, logs = zip(*((one["origin"], one["actions"]) for one in state["members"]), strict=True)
        ages = np.array(list(map(len, logs)))
        rows = np.stack([np.pad(log, (ages.max() - len(log), 0), constant_values=-1) for log in logs], 1)
        reset(None if self._can_restart else origins[0])
        for time in range(len(rows) + 1):
            for env in np.flatnonzero(ages == len(rows) - time).tolist() if self._can_restart else ():
                restart(env, self._members[env].rewind(origins[env]) if self._members else origins[env])
            if time < len(rows):
                step(rows[time])
        self._origins, self._ages = list(origins), ages
        self._log.extend(map(np.ndarray.tobytes, rows.astype(np.int64)))


class SavedStates:
    """Of the vector env with its wrappers, and of each env in it."""

    def __init__(self, outer: Stack, members: list[Stack], resetting: np.ndarray, is_remote: bool) -> None:
        self._outer, self._members, self._resetting, self._is_remote = outer, members, resetting, is_remote

    def state_dict(self) -> dict[str, Any]:
        members = [stack.state_dict() for stack in self._members]
        return {"members": members, "vector": self._outer.state_dict(), "resetting": self._resetting.copy()}

    def decline(self, state: dict[str, Any]) -> str | None:
        for stack, saved in zip(
            (self._outer, *self._members), (state.get("vector", {}), *state["members"]), strict=False
        ):
            stack.take_statistics(saved)
        obstacles = [stack.obstacle for stack in (self._outer, *self._members)]
        if "vector" not in state or any(stack.is_replayed for stack in self._members):
            obstacles.append("its wrappers and its envs cannot be restored in the same way")
        elif self._is_remote and state["resetting"].any():
            obstacles.append("an env in another process was about to reset")
        return next(filter(None, obstacles), None)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for stack, saved in zip(self._members, state["members"], strict=True):
            stack.load_state_dict(saved)
        self._outer.load_state_dict(state["vector"])
        self._resetting[:] = state["resetting"]
