"""Drives a list of plain envs in this process. Each starts its next episode in the step that ends one."""

from reprlib import repr as brief
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from rlkit.envs.drivers.driver import (
    LATE_MASK,
    MASK_METHOD,
    MaskSource,
    find_mask_source,
    find_stack_axis,
    layer_names,
)
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import FLOAT32_MAX, Violation, checked_reset, checked_rewards

if TYPE_CHECKING:
    from rlkit.envs.envs import Envs


_SCALARS = (int, float, np.floating, np.integer)


class ListDriver:
    can_restart = True

    def __init__(self, members: list[gymnasium.Env], source: Any) -> None:
        first = members[0]
        self._members, self.source, self.n_envs = members, source, len(members)
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.layers = layer_names(str(first))
        self.stack_axis = find_stack_axis(self.layers)
        self.time_limit = _attribute(first, "_max_episode_steps")
        self.mask_source: MaskSource = None
        self._mask_methods = [_attribute(env, MASK_METHOD) for env in members]
        self._ended: list[int] = []
        self._infos: list[dict[str, Any]] = [{} for _ in members]

    def attach(self, envs: "Envs") -> None:
        actions = envs.spaces.actions
        self._decode = actions.one if actions.is_product or actions.start else None
        self._rows = list(zip(range(self.n_envs), self._members, envs.after.writers, strict=True))
        # A memoryview reads or writes one item several times faster than its array does.
        self._action = envs.action.data
        self._reward: Any = envs.reward.data
        self._terminated, self._truncated, self._first = (
            envs.terminated.data,
            envs.truncated.data,
            envs.first.data,
        )
        envs.infos = self._infos

    def reset(self, envs: "Envs", seed: int) -> None:
        for row in range(self.n_envs):
            self._infos[row] = self._start(envs, row, seed + row, find_mask=row == 0)
        self._ended = list(range(self.n_envs))

    def restart(self, envs: "Envs", env: int, seed: int) -> None:
        self._start(envs, env, seed)
        self._ended.append(env)

    def _start(self, envs: "Envs", row: int, seed: int | None, find_mask: bool = False) -> dict[str, Any]:
        result = self._members[row].reset(seed=seed)
        try:
            obs, info = checked_reset(result)
            envs.now.writers[row](obs)
        except Violation as violation:
            raise Violation(f"on reset, {violation}", row) from None
        if find_mask:
            has_method = self._mask_methods[row] is not None
            self.mask_source = find_mask_source(envs.spaces.has_mask_key, MASK_KEY in info, has_method)
        if self.mask_source:
            envs.now.write_mask(row, self._mask(row, obs, info))
        self._first[row] = True
        if seed is not None:
            envs.note_seeded(row)
        return info

    def _mask(self, row: int, obs: Any, info: dict[str, Any]) -> Any:
        if self.mask_source == "info":
            return info.get(MASK_KEY)
        return obs[MASK_KEY] if self.mask_source == "key" else self._mask_methods[row]()

    def step(self, envs: "Envs") -> int:
        ended = self._ended
        while ended:
            row = ended.pop()
            self._terminated[row] = self._truncated[row] = self._first[row] = False
        for row, env, write in self._rows:
            action = self._action[row]
            result = env.step(action if self._decode is None else self._decode(action))
            try:
                obs, reward, terminated, truncated, info = result
                over = bool(terminated or truncated)
                has_mask = MASK_KEY in info
            except (TypeError, ValueError):
                cause = (
                    f"step returned {brief(result)}, not (observation, reward, terminated, truncated, info)"
                )
                raise Violation(cause, row) from None
            try:
                write(obs)
                if type(reward) is not float or not -FLOAT32_MAX <= reward <= FLOAT32_MAX:
                    reward = _as_reward(reward)
            except Violation as violation:
                raise Violation(str(violation), row) from None
            if self.mask_source:
                envs.after.write_mask(row, self._mask(row, obs, info), over)
            elif has_mask:
                raise Violation(LATE_MASK, row)
            self._reward[row] = reward
            self._infos[row] = info
            envs.returns[row] += reward
            envs.lengths[row] += 1
            if over:
                (self._terminated if terminated else self._truncated)[row] = True
                ended.append(row)
        envs.now.memory[:] = envs.after.memory
        for row in ended:
            envs.end_episode(row, self._infos[row].get("episode"))
            self._start(envs, row, envs.journal.seed_if_due(row))
        return self.n_envs

    def render(self) -> Any:
        return self._members[0].render()

    def close(self) -> None:
        for env in self._members:
            env.close()


def _as_reward(value: Any) -> float:
    if isinstance(value, _SCALARS) and -FLOAT32_MAX <= (reward := float(value)) <= FLOAT32_MAX:
        return reward
    return checked_rewards(value, 1).item()


def _attribute(env: gymnasium.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
