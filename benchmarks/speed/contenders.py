"""Each library, set up for a `Work`. A contender returns a function that trains for so many more steps."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np

from benchmarks.speed import works
from benchmarks.speed.encoders import ENCODERS, WIDTH
from benchmarks.speed.works import Work, make_env

Train = Callable[[int], Any]


def rlkit_spec(work: Work) -> dict[str, Any]:
    c51 = {"kind": "rainbow.c51", "n_atoms": works.ATOMS, "v_min": -10, "v_max": 10}
    prioritized = {"kind": "rainbow.prioritized", "capacity": work.capacity}
    network = {"kind": "auto", "hidden": work.hidden}
    noisy = {**network, "head": "dueling", "layer": "rainbow.noisy"}
    return {
        "network": network,
        "value": {"kind": "scalar", "criterion": "huber"},
        "exploration": works.EPSILON,
        "buffer": {"kind": "uniform", "capacity": work.capacity},
        "learner": {
            "learning_rate": works.LEARNING_RATE,
            "batch_size": work.batch,
            "learning_starts": works.LEARNING_STARTS,
            "train_every": work.train_every,
            "updates": work.updates,
            "target_sync": {"every": works.SYNC_EVERY},
        },
    } | {
        "dqn": {},
        "prioritized": {"buffer": prioritized},
        # Tianshou's distributional algorithms always choose the next action with the online network.
        "c51": {"value": c51, "target": "double"},
        "qr-dqn": {"value": {"kind": "rainbow.quantile", "n_quantiles": works.QUANTILES}, "target": "double"},
        "iqn": {"value": {"kind": "rainbow.iqn", "n_quantiles": works.FRACTIONS}, "target": "double"},
        "rainbow": {"network": noisy, "value": c51, "target": "double", "buffer": prioritized, "n_steps": 3},
    }[work.algorithm]


def rlkit_agent(work: Work) -> Train:
    import rlkit

    env, encoder = partial(make_env, work.env), ENCODERS[work.encoder]() if work.encoder else None
    return rlkit.Agent(env, rlkit_spec(work), seed=0, n_envs=work.n_envs, device="cpu", encoder=encoder).learn


def _sb3_style(algorithm: Any, work: Work, **policy_kwargs: Any) -> Train:
    from stable_baselines3.common.vec_env import DummyVecEnv

    if work.env.startswith("MinAtar"):
        policy_kwargs["features_extractor_class"] = _minatar_extractor()
    if work.encoder:
        policy_kwargs["features_extractor_class"] = _extractor(work.encoder)
    envs = DummyVecEnv([partial(make_env, work.env)] * work.n_envs)
    has_pixels = envs.observation_space.dtype == np.uint8
    model = algorithm(
        "CnnPolicy" if has_pixels else "MultiInputPolicy" if work.env == "dict" else "MlpPolicy",
        envs,
        learning_rate=works.LEARNING_RATE,
        buffer_size=work.capacity,
        learning_starts=works.LEARNING_STARTS,
        batch_size=work.batch,
        train_freq=work.train_every // work.n_envs,
        gradient_steps=work.updates,
        target_update_interval=works.SYNC_EVERY,
        exploration_initial_eps=works.EPSILON,
        exploration_final_eps=works.EPSILON,
        # The Nature extractor has the layer of 512.
        policy_kwargs={"net_arch": list(work.hidden[has_pixels:]), **policy_kwargs},
        seed=0,
        device="cpu",
    )
    return partial(model.learn, reset_num_timesteps=False)


def _extractor(encoder: str) -> type:
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space: gymnasium.spaces.Box) -> None:
            super().__init__(space, WIDTH)
            self.encoder = ENCODERS[encoder]()

        def forward(self, obs: Any) -> Any:
            return self.encoder(obs)

    return Extractor


def _minatar_extractor() -> type:
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space: gymnasium.spaces.Box) -> None:
            super().__init__(space, 16 * 8 * 8)
            self.layers = nn.Sequential(nn.Conv2d(space.shape[-1], 16, 3), nn.ReLU(), nn.Flatten())

        def forward(self, obs: Any) -> Any:
            return self.layers(obs.permute(0, 3, 1, 2))

    return Extractor


def rlkit_face(work: Work) -> Train:
    from rlkit.sb3 import DQN

    return _sb3_style(DQN, work)


def sb3(work: Work) -> Train:
    from sb3_contrib import QRDQN
    from stable_baselines3 import DQN

    if work.algorithm == "qr-dqn":
        return _sb3_style(QRDQN, work, n_quantiles=works.QUANTILES)
    return _sb3_style(DQN, work)


def sbx(work: Work) -> Train:
    from sbx import DQN

    return _sb3_style(DQN, work)


def _tianshou_algorithm(work: Work, env: gymnasium.Env) -> Any:
    from tianshou.algorithm.modelfree import c51, dqn, iqn, qrdqn, rainbow
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import ImplicitQuantileNetwork, NoisyLinear

    actions = env.action_space.n
    body = partial(Net, state_shape=env.observation_space.shape, hidden_sizes=work.hidden)
    net = partial(body, action_shape=actions)
    acting = {"action_space": env.action_space, "eps_training": works.EPSILON}
    learning = {
        "optim": AdamOptimizerFactory(lr=works.LEARNING_RATE),
        "target_update_freq": works.SYNC_EVERY * work.updates // work.train_every,
    }
    if work.algorithm == "c51":
        return c51.C51(policy=c51.C51Policy(net(softmax=True, num_atoms=works.ATOMS), **acting), **learning)
    if work.algorithm == "rainbow":
        noisy = {"linear_layer": NoisyLinear}
        model = net(softmax=True, num_atoms=works.ATOMS, dueling_param=(dict(noisy), dict(noisy)), **noisy)
        return rainbow.RainbowDQN(policy=c51.C51Policy(model, **acting), n_step_return_horizon=3, **learning)
    if work.algorithm == "qr-dqn":
        policy = qrdqn.QRDQNPolicy(model=net(num_atoms=works.QUANTILES), **acting)
        return qrdqn.QRDQN(policy=policy, num_quantiles=works.QUANTILES, **learning)
    if work.algorithm == "iqn":
        model = ImplicitQuantileNetwork(
            preprocess_net=body(), action_shape=actions, num_cosines=works.COSINES
        )
        sizes = dict.fromkeys(("sample_size", "online_sample_size", "target_sample_size"), works.FRACTIONS)
        return iqn.IQN(policy=iqn.IQNPolicy(model=model, **sizes, **acting), **learning)
    policy = dqn.DiscreteQLearningPolicy(model=net(), **acting)
    return dqn.DQN(policy=policy, is_double=False, huber_loss_delta=1.0, **learning)


def tianshou(work: Work) -> Train:
    """Its collector and update, as its trainer calls them, without the trainer's logging."""
    from tianshou import data
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.torch_utils import policy_within_training_step

    algorithm = _tianshou_algorithm(work, make_env(work.env))
    if work.algorithm in ("prioritized", "rainbow"):
        buffer = data.PrioritizedVectorReplayBuffer(work.capacity, work.n_envs, alpha=0.5, beta=0.4)
    else:
        buffer = data.VectorReplayBuffer(work.capacity, work.n_envs)
    envs = DummyVectorEnv([partial(make_env, work.env)] * work.n_envs)
    collector = data.Collector(algorithm, envs, buffer, exploration_noise=True, raise_on_nan_in_buffer=False)
    collector.reset()

    def train(steps: int) -> None:
        with policy_within_training_step(algorithm.policy):
            for _ in range(steps // work.train_every):
                collector.collect(n_step=work.train_every)
                for _ in range(work.updates if len(buffer) > works.LEARNING_STARTS else 0):
                    algorithm.update(buffer=buffer, sample_size=work.batch)

    return train


def _layers(work: Work, env: gymnasium.Env) -> list[int]:
    """The multiply-adds of each layer, for one observation. A one-hot row needs one for each output."""
    inputs, before = int(np.prod(env.observation_space.shape)), []
    if work.encoder:
        inputs, before = WIDTH, [0, ENCODERS[work.encoder].multiply_adds]
    if work.env == "pixels":
        inputs, before = 64 * 7 * 7, [20 * 20 * 32 * 4 * 64, 9 * 9 * 64 * 32 * 16, 7 * 7 * 64 * 64 * 9]
    return before + [a * b for a, b in pairwise([inputs, *work.hidden, int(env.action_space.n)])]


def floor(work: Work) -> Train:
    """The bare env on random actions, and the work's multiply-adds at the peak rate of NumPy's BLAS."""
    env, rng = make_env(work.env).unwrapped, np.random.default_rng(0)
    env.reset(seed=0)
    first, *later, last = _layers(work, env)
    # Two forward passes and the weights' gradients; the inputs' gradients too, except in the first layer.
    # Only the target network needs more than one action's output.
    update = work.batch * (3 * first + 4 * sum(later) + last + 3 * work.hidden[-1])
    per_step = first + sum(later) + last + update * work.updates / work.train_every
    square, out = rng.random((2, 512, 512), np.float32)

    def train(steps: int) -> None:
        for action in rng.integers(env.action_space.n, size=steps).tolist():
            if env.step(action)[2]:
                env.reset()
        for _ in range(round(steps * per_step / 512**3)):
            np.dot(square, square, out)

    return train


CONTENDERS = {
    "rlkit": rlkit_agent,
    "rlkit.sb3": rlkit_face,
    "floor": floor,
    "sb3": sb3,
    "sbx": sbx,
    "tianshou": tianshou,
}
