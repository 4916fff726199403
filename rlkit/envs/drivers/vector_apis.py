"""How to talk to Gymnasium's vector envs and to Stable-Baselines3's, which is never imported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.core.errors import EnvError
from rlkit.envs.drivers.driver import Facts, find_stack_axis, keeps_observations
from rlkit.envs.drivers.finals import keep_finals_in_workers, keeping_finals
from rlkit.envs.resuming.layers import Layer, layer_names, layers_of, remote_layers
from rlkit.envs.spaces.actions import MASK_KEY
from rlkit.envs.spaces.guards import Violation


class Outcome(NamedTuple):
    obs: Any
    reward: Any
    """To learn from."""
    score: Any
    """To report: the reward before any clipping or normalising."""
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Any
    was_reset: np.ndarray | None = None
    """The envs that this step has reset, where an ending need not lead to that."""


class VectorApi(Protocol):
    """What differs between Gymnasium's vector envs and Stable-Baselines3's."""

    source: Any
    facts: Facts
    mode: AutoresetMode
    is_remote: bool
    """Whether the envs are in other processes."""
    can_restart: bool
    """Whether one env can be reset while the others go on."""
    reseed_interval: int
    """The steps after which an env's next episode gets a new seed. Zero, for never, in a user's env."""

    def has(self, name: str) -> bool: ...

    def call(self, name: str) -> Any:
        """The results of a method of each env."""

    def members(self) -> list[list[Layer]]:
        """The layers of each env, or nothing for a native vector env."""

    def keep_finals(self, asks_for_mask: bool) -> None:
        """Have `final` give what the env gave, whatever a reset in the same step does to its arrays."""

    def reset(self, seed: int | None) -> tuple[Any, Any]: ...

    def reset_one(self, env: int, seed: int | None) -> tuple[Any, Any]:
        """One env's observation, and its `info["action_mask"]` or None."""

    def step(self, actions: np.ndarray) -> Outcome: ...

    def info_masks(self, infos: Any, restarted: list[int]) -> Any:
        """Each env's `info["action_mask"]` for the observations last returned. None if no env has one."""

    def final(self, infos: Any, env: int) -> tuple[Any, Any]:
        """The observation and the `info["action_mask"]` with which a same-step env's episode ended."""

    def last_info(self, infos: Any, env: int) -> dict[str, Any]:
        """The `info` with which an episode ended."""

    def report(self, infos: Any, env: int) -> Any:
        """The `info["episode"]` with which an episode ended, or None."""

    def render(self) -> Any: ...


class GymnasiumApi:
    reseed_interval = 0

    def __init__(self, env: VectorEnv) -> None:
        self.source, self._n_envs = env, env.num_envs
        self._core: Any = env.unwrapped
        self._has_members = isinstance(self._core, SyncVectorEnv | AsyncVectorEnv)
        self.is_remote = isinstance(self._core, AsyncVectorEnv)
        *layers, core_name = (layer.kind for layer in layers_of(env))
        native = [core_name, *([self._core.spec.id] if self._core.spec else [])]
        layers += layer_names(self.call("__str__")[0]) if self._has_members else native
        time_limit = getattr(self._core, "max_episode_steps", None)
        if self._has_members and self.has("_max_episode_steps"):
            time_limit = self.call("_max_episode_steps")[0]
        # The attribute comes first, because ALE overwrites the metadata that other vector envs share.
        declared = self.source.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(self._core, "autoreset_mode", declared))
        try:
            spaces = env.single_observation_space, env.single_action_space
        except AttributeError:  # SuperSuit's have the spaces of one env, and Stable-Baselines3's habits.
            spaces, self.mode = (env.observation_space, env.action_space), AutoresetMode.SAME_STEP
        self.facts = Facts(self._n_envs, *spaces, layers, find_stack_axis(layers), time_limit)
        # Other native envs, and many wrappers, take a reset of one env for a reset of all.
        self._is_atari = core_name == "AtariVectorEnv"
        self.can_restart = env is self._core and (self._is_atari or getattr(env, "shared_memory", False))
        if getattr(self._core, "batch_size", self._n_envs) != self._n_envs:
            raise EnvError(f"{core_name} steps only some of its envs at a time. Make it without batch_size.")
        self._step: Callable[[Any], Any] = env.step
        self._game_starts: Any = None

    def has(self, name: str) -> bool:
        if self._has_members:
            return all(self._core.call("has_wrapper_attr", name))
        return hasattr(self._core, name)

    def call(self, name: str) -> Any:
        return self._core.call(name) if self._has_members else getattr(self._core, name)()

    def members(self) -> list[list[Layer]]:
        if self.is_remote:
            return [remote_layers(partial(self._call_one, env)) for env in range(self._n_envs)]
        return [layers_of(env) for env in self._core.envs] if self._has_members else []

    def keep_finals(self, asks_for_mask: bool) -> None:
        if self.is_remote:
            keep_finals_in_workers(self._core.call, asks_for_mask)
        elif self._has_members:
            self._step = keeping_finals(self.source.step, self._core, asks_for_mask)

    def _call_one(self, env: int, name: str, *arguments: Any) -> Any:
        """Gymnasium's `call` gives every env the same arguments."""
        self._core.parent_pipes[env].send(("_call", (name, arguments, {})))
        result, succeeded = self._core.parent_pipes[env].recv()
        self._core._raise_if_errors([succeeded or row != env for row in range(self._n_envs)])
        return result

    def reset(self, seed: int | None) -> tuple[Any, Any]:
        obs, infos = self.source.reset(seed=seed)
        self._were_reset(infos)
        return obs, _reset_infos(self._core, infos)

    def reset_one(self, env: int, seed: int | None) -> tuple[Any, Any]:
        # A single seed is offset by the env's index in Gymnasium's own vector envs, but not in ALE's.
        seeds: Any = [seed] * self._n_envs if self._has_members and seed is not None else seed
        obs, infos = self.source.reset(seed=seeds, options={"reset_mask": np.arange(self._n_envs) == env})
        self._were_reset(infos)
        return row_of(obs, env), _info(infos, env, MASK_KEY)

    def step(self, actions: np.ndarray) -> Outcome:
        obs, reward, terminated, truncated, infos = self._step(actions)
        if self.mode is not AutoresetMode.SAME_STEP and "final_obs" in infos:
            raise Violation("it gives info['final_obs'], but its metadata['autoreset_mode'] is not SAME_STEP")
        return Outcome(obs, reward, reward, terminated, truncated, infos, self._were_reset(infos))

    def _were_reset(self, infos: Any) -> np.ndarray | None:
        """ALE can flag a lost life as a termination and play on. Only its counts of frames tell."""
        if not self._is_atari:
            return None
        total, own = (
            infos[key] if isinstance(infos, dict) else np.array([info[key] for info in infos])
            for key in ("frame_number", "episode_frame_number")
        )
        before, self._game_starts = self._game_starts, total - own
        return self._game_starts != before

    def info_masks(self, infos: Any, restarted: list[int]) -> Any:
        if isinstance(infos, dict) and MASK_KEY not in infos:
            return None
        return _unless_all_none([_info(infos, env, MASK_KEY) for env in range(self._n_envs)])

    def final(self, infos: Any, env: int) -> tuple[Any, Any]:
        obs = _info(infos, env, "final_obs")
        if obs is None and (obs := _info(infos, env, "terminal_observation")) is None:
            raise Violation("it resets in the same step, but info['final_obs'] is missing", env)
        return obs, (_info(infos, env, "final_info") or {}).get(MASK_KEY)

    def last_info(self, infos: Any, env: int) -> dict[str, Any]:
        own = _own_info(infos, env)
        return own.get("final_info", own)

    def report(self, infos: Any, env: int) -> Any:
        return (_info(infos, env, "final_info") or {}).get("episode") or _info(infos, env, "episode")

    def render(self) -> Any:
        frames = self.source.render()
        return frames[0] if frames is not None else None


class VecEnvApi:
    mode, can_restart, reseed_interval = AutoresetMode.SAME_STEP, False, 0

    def __init__(self, env: Any) -> None:
        self.source, self._n_envs = env, env.num_envs
        *wrappers, self._core = (layer.itself for layer in layers_of(env))
        names = [type(wrapper).__name__ for wrapper in wrappers]
        kinds = [kind.__name__ for kind in type(self._core).__mro__]
        self.is_remote = "SubprocVecEnv" in kinds
        self._has_members = "DummyVecEnv" in kinds or self.is_remote
        self._layers = names + (layer_names(self.call("__str__")[0]) if self._has_members else kinds[:1])
        limit = self._core.get_attr("_max_episode_steps")[0] if self.has("_max_episode_steps") else None
        spaces = env.observation_space, env.action_space
        self.facts = Facts(self._n_envs, *spaces, self._layers, self._stack_axis(wrappers), limit)
        self._normalizer = next((w for w in wrappers if hasattr(type(w), "get_original_reward")), None)
        above = names[: wrappers.index(self._normalizer)] if self._normalizer else []
        self._reports_are_true = "VecMonitor" not in above
        self._step = env.step
        self._adapter = wrappers[-1] if isinstance(self._core, VectorEnv) else None
        """SuperSuit's, around a vector env of Gymnasium's. It drops seeds and truncations on their way."""

    def _stack_axis(self, wrappers: list[Any]) -> int | None:
        transposed = False
        for wrapper in wrappers:
            name = type(wrapper).__name__
            if name == "VecTransposeImage":
                transposed = not wrapper.skip
            elif name == "VecFrameStack":
                frame = wrapper.venv.observation_space.shape
                axis = 0 if frame and wrapper.stacked_obs.channels_first else -1
                return (0 if transposed else axis) if frame and frame[axis] == 1 else None
            elif not keeps_observations(name):
                return None
        return None if transposed else find_stack_axis(self._layers[len(wrappers) :])

    def has(self, name: str) -> bool:
        if self._has_members:  # a worker dies if it is asked for an attribute that it lacks
            return all(self._core.env_method("has_wrapper_attr", name))
        try:
            return all(value is not None for value in self._core.get_attr(name))
        except (AttributeError, NotImplementedError):
            return False

    def call(self, name: str) -> Any:
        return self._core.env_method(name)

    def members(self) -> list[list[Layer]]:
        def call(env: int, name: str, *arguments: Any) -> Any:
            return self._core.env_method(name, *arguments, indices=[env])[0]

        if self.is_remote:
            return [remote_layers(partial(call, env)) for env in range(self._n_envs)]
        return [layers_of(env) for env in self._core.envs] if self._has_members else []

    def keep_finals(self, asks_for_mask: bool) -> None:
        if self.is_remote:
            keep_finals_in_workers(self._core.env_method, asks_for_mask)
        elif self._has_members:
            self._step = keeping_finals(self.source.step, self._core, asks_for_mask)

    def reset(self, seed: int | None) -> tuple[Any, Any]:
        if self._adapter:
            with _replacing(self._core, "reset", partial(self._core.reset, seed=seed)):
                return self.source.reset(), _reset_infos(self._core, self._adapter.reset_infos)
        if seed is not None:
            self.source.seed(seed)
        return self.source.reset(), list(self._core.reset_infos)

    def reset_one(self, env: int, seed: int | None) -> tuple[Any, Any]:
        raise NotImplementedError("a VecEnv resets its own envs")

    def step(self, actions: np.ndarray) -> Outcome:
        if self._adapter:
            with _replacing(self._core, "step_wait", partial(_flagging_truncations, self._core.step_wait)):
                obs, reward, over, infos = self._step(actions)
        else:
            obs, reward, over, infos = self._step(actions)
        over = np.asarray(over, bool)
        score = self._normalizer.get_original_reward() if self._normalizer else reward
        if not np.count_nonzero(over):
            return Outcome(obs, reward, score, over, over, infos)
        truncated = over & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        return Outcome(obs, reward, score, over & ~truncated, truncated, infos)

    def info_masks(self, infos: Any, restarted: list[int]) -> Any:
        masks = [info.get(MASK_KEY) for info in infos]
        for env in () if self._adapter else restarted:
            masks[env] = self._core.reset_infos[env].get(MASK_KEY)
        return _unless_all_none(masks)

    def final(self, infos: Any, env: int) -> tuple[Any, Any]:
        if "terminal_observation" not in infos[env]:
            raise Violation("an episode ended, but info['terminal_observation'] is missing", env)
        return infos[env]["terminal_observation"], infos[env].get(MASK_KEY)

    def last_info(self, infos: Any, env: int) -> dict[str, Any]:
        return infos[env]

    def report(self, infos: Any, env: int) -> Any:
        return infos[env].get("episode") if self._reports_are_true else None

    def render(self) -> Any:
        return self.source.render()


def _reset_infos(core: Any, infos: Any) -> Any:
    """Each of SuperSuit's processes gives its own list, with the places and infos that are not empty."""
    if not hasattr(core, "idx_starts"):
        return infos
    given = {
        start + row: info for start, own in zip(core.idx_starts, infos, strict=False) for row, info in own
    }
    return [given.get(row, {}) for row in range(core.num_envs)]


def _flagging_truncations(step: Callable[[], Any]) -> Any:
    *result, terminated, truncated, infos = step()
    flags = (bool(cut and not ended) for cut, ended in zip(truncated, terminated, strict=True))
    infos = [{**info, "TimeLimit.truncated": flag} for info, flag in zip(infos, flags, strict=True)]
    return *result, terminated, truncated, infos


def _unless_all_none(values: list[Any]) -> list[Any] | None:
    return values if any(value is not None for value in values) else None


def row_of(batch: Any, env: int) -> Any:
    if isinstance(batch, dict):
        return {key: row_of(part, env) for key, part in batch.items()}
    return tuple(row_of(part, env) for part in batch) if isinstance(batch, tuple) else batch[env]


def _info(infos: Any, env: int, key: str) -> Any:
    """One env's entry in Gymnasium's infos, where `_key` says which envs have `key`."""
    if not isinstance(infos, dict):
        return infos[env].get(key)
    if key not in infos or (f"_{key}" in infos and not infos[f"_{key}"][env]):
        return None
    return row_of(infos[key], env)


def _own_info(infos: Any, env: int) -> dict[str, Any]:
    """All of one env's entries. A wrapper may add one that is not a row for each env, which stays whole."""
    if not isinstance(infos, dict):
        return infos[env]
    own = {}
    for key, value in infos.items():
        is_flags = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if not is_flags and (f"_{key}" not in infos or infos[f"_{key}"][env]):
            has_row = isinstance(value, np.ndarray) and value.ndim and len(value) > env
            own[key] = _own_info(value, env) if isinstance(value, dict) else value[env] if has_row else value
    return own


@contextmanager
def _replacing(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
