"""Everything that a format can hold, made through public names alone.

At a release that changes the format, save its fixtures with: python -m tests.formats.cases tests/formats/N
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import rlkit
from rlkit.sb3 import DQN
from tests.agent.toys import small_spec

LEARNED_ON = 30


def draw(space, random):
    if isinstance(space, spaces.Dict):
        return {key: draw(part, random) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(part, random) for part in space)
    if isinstance(space, spaces.Discrete):
        return random.integers(space.n)
    return (random.random(space.shape) * np.clip(getattr(space, "high", 2), 2, 9.0)).astype(space.dtype)


class Noise(gymnasium.Env):
    """Random observations of any space, and random masks if asked."""

    replayable = True
    action_space = spaces.Discrete(3)

    def __init__(self, space, masked=False):
        self.observation_space, self.masked = space, masked

    def observe(self):
        mask = (np.arange(3) != self.np_random.integers(3)).astype(np.int8)
        return draw(self.observation_space, self.np_random), {"action_mask": mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        self.time += 1
        obs, info = self.observe()
        return obs, float(action), bool(self.np_random.random() < 0.05), self.time == 11, info


def masked():
    return Noise(spaces.Box(0, 5, (3,)), masked=True)


def frames():
    env = gymnasium.wrappers.FrameStackObservation(Noise(spaces.Box(0, 255, (6, 6), np.uint8)), 2)
    env.replayable = True
    return env


def nested():
    inner = spaces.Dict([("z", spaces.Box(0, 9, (2,))), ("flags", spaces.MultiBinary(2))])
    picture = spaces.Box(0, 255, (5, 5, 1), np.uint8)
    return Noise(spaces.Dict([("label", spaces.Discrete(3)), ("inner", inner), ("picture", picture)]))


def many_leaves():
    kinds = [
        *(spaces.Box(0, 9, (1,)), spaces.Discrete(3), spaces.Box(0, 4, (2, 2))),
        *(spaces.MultiBinary(2), spaces.Box(0, 200, (), np.uint8)),
    ]
    leaves = [(f"leaf{number}", kinds[number % 5]) for number in range(20)]
    leaves.insert(7, ("picture", spaces.Box(0, 255, (5, 5, 1), np.uint8)))
    return Noise(spaces.Dict(leaves))


def flat_leaves():
    kinds = [spaces.Box(0, 9, (1,)), spaces.Discrete(3), spaces.Box(0, 4, (2,))]
    return Noise(spaces.Dict([(f"leaf{number:02}", kinds[number % 3]) for number in range(20)]))


def encoder():
    return torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 5))


@dataclass(frozen=True)
class Case:
    env: str | Callable
    preset: str = "default"
    changes: dict = field(default_factory=dict)
    n_envs: int = 1
    steps: int = 61
    weights_only: bool = False
    encoder: Callable = lambda: None

    def load(self, path):
        env = None if isinstance(self.env, str) else self.env
        return rlkit.Agent.load(path, env, backend="eager", encoder=self.encoder())


CASES = {
    "table": Case("FrozenLake-v1", "q-learning", {"network.initial": 1}),
    "table-late": Case("CliffWalking-v1", "q-learning", n_envs=2, steps=4500),
    "table-sarsa": Case("CliffWalking-v1", "sarsa", {"n_steps": 3}),
    "table-double": Case("Blackjack-v1", "double-q-learning"),
    "table-masks": Case("Taxi-v4", "expected-sarsa"),
    "averaged": Case("CartPole-v1", steps=150),
    "several-envs": Case("CartPole-v1", "nature-dqn", n_envs=3),
    "masks": Case(masked),
    "frames": Case(frames, "atari", {"network.hidden": [2]}),
    "minatar": Case("MinAtar/Breakout-v1", "minatar", {"network": {"kind": "mlp", "hidden": [2]}}),
    "dict": Case(nested, n_envs=2),
    "many-leaves": Case(many_leaves, changes={"network.hidden": [4], "buffer.capacity": 16}),
    "encoder": Case("CartPole-v1", encoder=encoder),
    "weights-only": Case("CartPole-v1", weights_only=True),
    "rainbow": Case("CartPole-v1", "rainbow.rainbow", {"value.n_atoms": 11}),
    "iqn": Case("CartPole-v1", "rainbow.iqn"),
    "munchausen": Case("CartPole-v1", "munchausen.munchausen"),
    "pqn": Case("CartPole-v1", "pqn.pqn", n_envs=2),
}
MODELS = {"sb3": ("MlpPolicy", "CartPole-v1"), "sb3-many-leaves": ("MultiInputPolicy", flat_leaves)}


def made(env):
    return env if isinstance(env, str) else env()


def values(agent):
    """What an agent makes of a few fixed observations, and where it stands."""
    random = np.random.default_rng(0)
    q = [agent.q_values(draw(agent.spaces.observation_space, random)).tolist() for _ in range(16)]
    return {"steps": agent.num_timesteps, "episodes": agent.num_episodes, "q": q}


def rlkit_command(*words):
    subprocess.run([sys.executable, "-m", "rlkit", *map(str, words)], check=True)


def save_fixtures(folder):
    expected = {}
    for name, case in CASES.items():
        spec, path = small_spec(case.preset, **case.changes), folder / f"{name}.rlkit"
        options = {"seed": 3, "n_envs": case.n_envs, "backend": "eager", "encoder": case.encoder()}
        agent = rlkit.Agent(case.env, spec, **options).learn(case.steps)
        agent.save(path, weights_only=case.weights_only)
        saved = values(agent)
        agent = (case.load(path) if case.weights_only else agent).learn(LEARNED_ON)
        expected[name] = {"saved": saved, "learned on": values(agent), "returns": agent.recent_returns}
    for name, (policy, env) in MODELS.items():
        options = {"buffer_size": 50, "learning_starts": 8, "batch_size": 4, "seed": 3, "backend": "eager"}
        model = DQN(policy, made(env), policy_kwargs={"net_arch": [4]}, **options).learn(40)
        model.save(folder / f"{name}.zip")
        model.save_replay_buffer(folder / f"{name}.pkl")
        expected[name] = {"saved": values(model.agent)}
    run = ["train", "FrozenLake-v1", "--preset", "sarsa", "--set", "network.initial=1", "--seed", 3]
    rlkit_command(*run, "--eval-every", 100, "--backend", "eager", "--steps", 300, "--out", folder / "run")
    for name in ("curve.png", ".lock"):
        (folder / "run" / name).unlink(missing_ok=True)
    agent = rlkit.Agent.load(folder / "run" / "agent.rlkit", backend="eager")
    expected["run"] = {"saved": values(agent), "learned on": values(agent.learn(100))}
    rounded = json.loads(json.dumps(expected), parse_float=lambda text: float(f"{float(text):.7g}"))
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in rounded.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    save_fixtures(Path(sys.argv[1]))
