"""Drives a list of plain envs in this process. Each starts its next episode in the step that ends one."""

from collections import deque
from reprlib import repr as brief
from typing import Any

import gymnasium
import numpy as np

from rlkit.envs.drivers.driver import (
    LATE_MASK,
    MASK_METHOD,
    Facts,
    MaskSource,
    Purpose,
    find_mask_source,
    find_stack_axis,
)
from rlkit.envs.record import StepRecord
from rlkit.envs.resuming.layers import Layer, layer_names, layers_of
from rlkit.envs.resuming.origins import Origin
from rlkit.envs.resuming.stack import MAX_REPLAY, TOO_LONG, Stack
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import FLOAT32_MAX, Violation, checked_reset, checked_reward


class ListDriver:
    def __init__(self, members: list[gymnasium.Env], source: Any) -> None:
        first, layers = members[0], layer_names(str(members[0]))
        self._members, self.source = members, source
        spaces, limit = (first.observation_space, first.action_space), _attribute(first, "_max_episode_steps")
        self.facts = Facts(len(members), *spaces, layers, find_stack_axis(layers), limit)
        self.mask_source: MaskSource = None
        self.infos: list[dict[str, Any]] = [{} for _ in members]
        self.last = [False] * len(members)
        self._mask_methods = [_attribute(env, MASK_METHOD) for env in members]
        self._observations: list[Any] = [None] * len(members)
        self._ended: list[int] = []
        self._origins: list[Origin | None] = [None] * len(members)

    def attach(self, record: StepRecord, purpose: Purpose) -> None:
        self._record, self._purpose, arrays = record, purpose, record.arrays
        self._stacks = [Stack(layers_of(env)) for env in self._members if purpose.trains]
        replays = purpose.trains and self._stacks[0].replayed and not self._stacks[0].obstacle
        self._logs = [deque[int](maxlen=MAX_REPLAY + 1 if replays else 0) for _ in self._members]
        """The actions of each env since its origin."""
        self._decode, self._counts_lives = record.spaces.actions.one, self.facts.counts_lives
        self._write_mask = record.after.write_mask
        self._now, self._after = arrays.now.memory, arrays.after.memory
        # A memoryview reads or writes one item several times faster than its array does.
        self._flags = arrays.terminated.data, arrays.truncated.data, arrays.first.data
        self._numbers: Any = arrays.action.data, arrays.reward.data, record.returns.data, record.lengths.data

    def reset(self, seed: int | None) -> None:
        rows = range(self.facts.n_envs)
        self._playing = list(zip(rows, self._members, self._record.after.rows, self._logs, strict=True))
        self._ended = list(rows)
        for row in rows:
            self.infos[row] = self._start(row, None if seed is None else seed + row, find_mask=row == 0)
            self._record.start_episode(row)

    def _start(self, row: int, seed: int | None = None, find_mask: bool = False) -> dict[str, Any]:
        if self._logs[row].maxlen and not self._stacks[row].plays_on():
            self._logs[row].clear()
            self._origins[row] = self._stacks[row].origin() if seed is None else seed
        result = self._members[row].reset(seed=seed)
        try:
            obs, info = checked_reset(result)
            if find_mask:
                has_method = self._mask_methods[row] is not None
                self.mask_source = find_mask_source(self._record, self._purpose, MASK_KEY in info, has_method)
            self._stand(row, obs, info)
        except Violation as violation:
            raise Violation(f"on reset, {violation}", row) from None
        return info

    def _stand(self, row: int, obs: Any, info: dict[str, Any]) -> None:
        self._observations[row] = obs
        self._record.now.rows[row](obs)
        if self.mask_source:
            self._record.now.write_mask(row, self._mask(row, obs, info))

    def _mask(self, row: int, obs: Any, info: dict[str, Any]) -> Any:
        if self.mask_source == "info":
            return info.get(MASK_KEY)
        return obs[MASK_KEY] if self.mask_source == "key" else self._mask_methods[row]()

    def step(self) -> int:
        ended, playing = self._ended, self._playing
        actions, rewards, returns, lengths = self._numbers
        while ended:
            row = ended.pop()
            terminations, truncations, firsts = self._flags
            terminations[row] = truncations[row] = firsts[row] = False
        for row, env, write, log in playing:
            log.append(action := actions[row])
            result = env.step(self._decode(action))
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
                    reward = checked_reward(reward)
            except Violation as violation:
                raise Violation(str(violation), row) from None
            if self.mask_source:
                self._write_mask(row, self._mask(row, obs, info), over)
            elif has_mask and self._purpose.obeys_masks:
                raise Violation(LATE_MASK, row)
            self._observations[row], self.infos[row], rewards[row] = obs, info, reward
            returns[row] += reward
            lengths[row] += 1
            if over:
                self._flags[not terminated][row] = True
                ended.append(row)
        self._now[:] = self._after
        for row in ended:
            self._end(row)
        return len(playing)

    def _end(self, row: int) -> None:
        games = len(self._record.finished)
        self._record.end_episode(row, self.infos[row], self.infos[row].get("episode"), self._counts_lives)
        if self.last[row] and len(self._record.finished) > games:
            self._playing = [member for member in self._playing if member[0] != row]
        else:
            self._start(row)

    def observation(self, env: int) -> Any:
        return self._observations[env]

    def state_dict(self) -> dict[str, Any]:
        members = [stack.state_dict() for stack in self._stacks]
        for member, origin, log in zip(members, self._origins, self._logs, strict=False):
            if log.maxlen:
                member.update(
                    origin=origin, actions=np.array(log, np.int32) if len(log) < log.maxlen else None
                )
        return {"members": members}

    def decline(self, state: dict[str, Any]) -> str | None:
        pairs = list(zip(self._stacks, state["members"], strict=True))
        for stack, saved in pairs:
            stack.take_statistics(saved)
        obstacle = next(filter(None, (stack.obstacle for stack in self._stacks)), None)
        if not obstacle and any(stack.replayed and saved.get("actions") is None for stack, saved in pairs):
            obstacle = TOO_LONG if "actions" in pairs[0][1] else "the checkpoint does not hold their actions"
        for stack, saved in pairs if obstacle else ():
            stack.rewind(saved.get("generators", {}))
        return obstacle

    def restore(self, state: dict[str, Any]) -> None:
        self._ended = list(range(self.facts.n_envs))
        for row, (stack, saved) in enumerate(zip(self._stacks, state["members"], strict=True)):
            if stack.replayed:
                try:
                    self._replay(row, saved["origin"], saved["actions"][:MAX_REPLAY].tolist())
                except Exception:
                    # Wrappers that were left out may change its actions, and may restore it themselves.
                    if stack.is_replayed:
                        raise
            stack.load_state_dict(saved)

    def _replay(self, row: int, origin: Origin, actions: list[int]) -> None:
        stack = self._stacks[row]
        self._origins[row] = origin
        self._logs[row].clear()
        self._logs[row].extend(actions)
        env, total, length = stack.replayed[0].itself, 0.0, 0
        obs, info = env.reset(seed=stack.rewind(origin))
        for action in actions:
            obs, reward, terminated, truncated, info = env.step(self._decode(action))
            total, length = total + checked_reward(reward), length + 1
            if terminated or truncated:
                (obs, info), total, length = env.reset(), 0.0, 0
        if stack.is_replayed:
            self._stand(row, obs, info)
            self._record.returns[row], self._record.lengths[row] = total, length

    def layers(self) -> list[list[Layer]]:
        """Those of each env."""
        return [layers_of(env) for env in self._members]

    def render(self) -> Any:
        return self._members[0].render()

    def close(self) -> None:
        for env in self._members:
            env.close()


def _attribute(env: gymnasium.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
