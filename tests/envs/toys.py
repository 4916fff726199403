"""Small envs, every way of running them, and a naive model of what they should give."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecCheckNan


class Count(gym.Env):
    """Observes 0, 1, 2, 3 and is cut off there. Every step pays 1."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, reuse=False, terminated=False):
        self.reuse, self.terminated, self.array = reuse, terminated, np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.t
        return self.array if self.reuse else self.array.copy()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, self.terminated and self.t == 3, self.t == 3, {}


class Walk(gym.Env):
    """Random states, rewards, masks and endings of both kinds. `masks` is where the mask is given."""

    action_space = spaces.Discrete(3, start=-1)
    replayable = True

    def __init__(self, masks="info"):
        self.masks = masks
        parts = {"place": spaces.Box(-np.inf, np.inf, (2,), np.float64), "time": spaces.Discrete(9, start=1)}
        if masks == "key":
            parts["action_mask"] = spaces.MultiBinary(3)
        if masks == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()
        self.observation_space = spaces.Dict(parts)

    def observe(self):
        self.mask = self.np_random.integers(2, size=3, dtype=np.int8)
        self.mask[self.np_random.integers(3)] = 1
        obs = {"place": self.place.copy(), "time": self.t + 1}
        if self.masks == "key":
            obs["action_mask"] = self.mask
        return obs, {"action_mask": self.mask} if self.masks == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.place = 0, self.np_random.normal(size=2)
        return self.observe()

    def step(self, action):
        assert self.mask[action + 1]
        self.t += 1
        self.place += self.np_random.normal(size=2) + action
        obs, info = self.observe()
        terminated = bool(self.np_random.random() < 0.15)
        return obs, float(self.np_random.integers(5)), terminated, self.t == 4, info


class Scripted(gym.Env):
    """Gives `obs` and a reward of 1 for ever, except that its third step has the `faults`."""

    def __init__(self, space, obs, info=None, action_space=None, **faults):
        self.observation_space, self.action_space = space, action_space or spaces.Discrete(2)
        self.usual = {"obs": obs, "reward": 1.0, "terminated": False, "truncated": False, "info": info or {}}
        self.faults, self.actions = {key.removeprefix("then_"): value for key, value in faults.items()}, []

    def reset(self, *, seed=None, options=None):
        return self.usual["obs"], self.usual["info"]

    def step(self, action):
        self.actions.append(action)
        return tuple((self.usual | self.faults if len(self.actions) == 3 else self.usual).values())


def _sync(mode, makers):
    return SyncVectorEnv(makers, autoreset_mode=mode)


def _wrapped(mode, makers):
    return VectorWrapper(_sync(mode, makers))


def _async(mode, makers, **options):
    return AsyncVectorEnv(makers, autoreset_mode=mode, context="fork", **options)


def _in_workers(makers):
    return makers[0]


def _own_list(makers):
    members = iter(makers)
    return lambda: next(members)()


KINDS = {
    "list": _own_list,
    "workers": _in_workers,
    **{
        f"{name}-{mode.value}": partial(make, mode)
        for name, make in {"sync": _sync, "wrapped": _wrapped, "async": _async}.items()
        for mode in AutoresetMode
    },
    "async-pipes": partial(_async, AutoresetMode.NEXT_STEP, shared_memory=False),
    "dummy": DummyVecEnv,
    "dummy-wrapped": lambda makers: VecCheckNan(DummyVecEnv(makers), check_inf=False),
    "subproc": partial(SubprocVecEnv, start_method="fork"),
}
RESET_ELSEWHERE = ("async-SameStep", "subproc")


def last_legal(mask):
    return mask.shape[-1] - 1 - np.argmax(mask[..., ::-1], axis=-1)


def play(envs, steps, policy=last_legal):
    """Each env's live transitions, as plain values."""
    transitions = [[] for _ in range(envs.n_envs)]

    def state(leaves, mask, env):
        return {name: array[env].tolist() for name, array in leaves.items()}, mask[env].tolist()

    for _ in range(steps):
        envs.action[:] = policy(envs.mask)
        before = [(envs.first[i].item(), *state(envs.obs, envs.mask, i)) for i in range(envs.n_envs)]
        assert envs.step() == envs.live.sum()
        for i in np.flatnonzero(envs.live):
            outcome = envs.reward[i].item(), envs.terminated[i].item(), envs.truncated[i].item()
            transitions[i].append((*before[i], *outcome, *state(envs.next_obs, envs.next_mask, i)))
    return transitions


def naive_walk(masks, seed, steps):
    env, transitions, first = Walk(masks), [], True

    def state(obs):
        leaves = {"place": obs["place"].astype(np.float32).tolist(), "time": obs["time"] - 1}
        mask = env.mask.astype(bool).tolist()
        return leaves | ({"action_mask": mask} if masks == "key" else {}), mask

    now = state(env.reset(seed=seed)[0])
    for _ in range(steps):
        obs, reward, terminated, truncated, _ = env.step(last_legal(env.mask) - 1)
        after = state(obs)
        transitions.append((first, *now, reward, terminated, truncated and not terminated, *after))
        first = terminated or truncated
        now = state(env.reset()[0]) if first else after
    return transitions
