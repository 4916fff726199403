"""What a run shows of itself, and what it says when it goes wrong."""

import math
from typing import Literal

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformReward
from stable_baselines3.common.vec_env import DummyVecEnv

import rlkit
from rlkit import parts
from tests.agent.test_any_units import Cue
from tests.agent.toys import small_spec, table_spec


class Steady(gymnasium.Env):
    """Pays 3 at every step, and terminates after `length`. It reuses its `info`."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    replayable = True

    def __init__(self, length=4):
        self.length, self.info = length, {}

    def reset(self, *, seed=None, options=None):
        self.info["time"] = 0
        return 0, self.info

    def step(self, action):
        self.info["time"] += 1
        return 0, 3.0, self.info["time"] == self.length, False, self.info


def own_loop(n_envs):
    spec = table_spec(gamma=0.5, **{"learner.learning_rate": 0.0, "network.initial": 7.0})
    return rlkit.Agent.from_spaces(Steady.observation_space, Steady.action_space, spec, n_envs=n_envs, seed=0)


def test_q_stands_beside_the_return_that_followed_the_actions_taken():
    agent, obs = own_loop(1), 0
    assert math.isnan(agent.stats.q)
    for action, reward, terminated in ((1, 1, False), (1, 2, False), (0, 4, True), (1, 100, False)):
        agent.act(obs)
        agent.observe(obs, action, reward, obs, terminated, False)
    stats = agent.stats
    assert (stats.q, stats.discounted_return) == pytest.approx((7, (3 + 4 + 4) / 3))
    assert stats.action_shares == pytest.approx([0.25, 0.75], abs=1e-3)
    assert stats.td_error == pytest.approx((2.5 + 1.5 + 3 + 96.5) / 4, rel=0.01)


@pytest.mark.parametrize("make", [lambda: TimeLimit(Steady(math.inf), 5), lambda: Steady(math.inf)])
def test_right_values_match_their_returns_where_episodes_are_cut_or_never_end(make):
    spec = rlkit.preset("default").replace(gamma=0.9, network={"hidden": [8]})
    stats = rlkit.Agent(make, spec, seed=0, n_envs=2).learn(20_000).stats
    assert (stats.q, stats.discounted_return) == pytest.approx((30, 30), rel=0.03)
    assert stats.td_error < 0.1
    assert 0 < stats.gradient_norm < math.inf


def test_values_from_before_the_first_reward_do_not_count():
    stats = rlkit.Agent(Cue(pay=lambda time: 1e-9 * (time > 500)), small(), seed=0).learn(1500).stats
    assert max(abs(stats.q), stats.td_error) < 2e-9


def test_a_function_that_a_log_could_not_call_is_refused_at_once():
    with pytest.raises(parts.SpecError, match="step="):
        rlkit.Log(lambda values, count: None)


def test_reading_them_and_resuming_change_nothing(tmp_path):
    whole, broken = (rlkit.Agent("CartPole-v1", small_spec(), seed=0) for _ in range(2))
    broken.learn(50, callback=lambda agent: [agent.stats]).save(tmp_path / "agent")
    resumed = rlkit.Agent.load(tmp_path / "agent").learn(50)
    np.testing.assert_equal(vars(resumed.stats), vars(whole.learn(100).stats))


class Infos(rlkit.Callback):
    def on_start(self, agent):
        self.seen = []

    def on_episode(self, agent, episode):
        self.seen.append(episode.info)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Steady, {"n_envs": 2}),
        (Steady, {"env_workers": 2}),
        (lambda: DummyVecEnv([lambda: gymnasium.wrappers.TransformReward(Fresh(), float)] * 2), {}),
        *[(lambda mode=mode: SyncVectorEnv([Steady] * 2, autoreset_mode=mode), {}) for mode in AutoresetMode],
    ],
)
def test_an_episode_has_its_last_info(env, options):
    agent, infos = rlkit.Agent(env, table_spec(), backend="eager", **options), Infos()
    agent.learn(episodes=4, callback=infos).close()
    assert [info["time"] for info in infos.seen] == [4] * 4


class Fresh(Steady):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, dict(info)


class Reporting(parts.PolicySpec):
    kind: Literal["reporting"] = "reporting"

    def build(self, context):
        return Reporter(context.metric("level"))


class Reporter:
    def __init__(self, metric):
        self.metric = metric

    def probabilities(self, q, mask, level):
        self.metric.add(level)
        return mask / mask.sum(-1, keepdim=True)


def test_a_logger_gets_the_statistics_the_evaluations_and_a_parts_own_numbers(capsys):
    agent, rows = rlkit.Agent(Steady, small_spec(policy=Reporting()), seed=0, n_envs=2, backend="numba"), []
    agent.predict(0, deterministic=False)
    assert not agent.stats.metrics
    log = rlkit.Log(lambda values, step: rows.append((step, values)), every=20)
    agent.learn(50, callback=[log, rlkit.EvalCallback(every=20, episodes=1)], progress_bar=True)
    assert [step for step, _ in rows] == [20, 20, 40, 40, 50]
    assert rows[1][1] == {"eval/mean_reward": 12, "eval/mean_ep_length": 4}
    last = rows[-1][1]
    assert last["parts/level"] == pytest.approx(0.5)
    assert (last["train/q"], last["actions/0"] + last["actions/1"]) == pytest.approx((agent.stats.q, 1))
    assert all(type(value) in (int, float) for value in last.values())
    assert "eval 12.0" in capsys.readouterr().err


class Inflating(parts.TargetSpec):
    kind: Literal["inflating"] = "inflating"

    def backup(self, step):
        return parts.Backup.of_value(step, 1.3 * step.target_next.amax(-1).abs())


def small(**changes):
    return rlkit.preset("default").replace(network={"hidden": [16]}, **changes)


@pytest.mark.parametrize(
    ("env", "spec", "notice", "advice"),
    [
        (
            lambda: Steady(math.inf),
            small(gamma=0.9, n_steps=1, target=Inflating()),
            "Impossible",
            "learning rate",
        ),
        (lambda: Cue(pay=lambda time: 0), small(), "No reward yet", "step returns"),
        (lambda: Cue(show=lambda time, cue: 0), small(), "No better than random", "observation shows"),
        (lambda: Cue(lambda *_: 0, lambda time: time > 900), small(), "No better than random", "observation"),
        (Steady, small(), "No better than random", "made a difference"),
        (lambda: Cue(pay=lambda time: 1e-9), small(scale_rewards=False), "No better than", "scale_rewards"),
    ],
)
def test_a_run_that_goes_wrong_says_so_once(env, spec, notice, advice, caplog):
    agent = rlkit.Agent(env, spec, seed=0).learn(6000)
    held = agent.stats.notices
    agent.learn(6000)
    (line,) = caplog.messages
    assert line.startswith(notice)
    assert advice in line
    assert [one[:10] for one in held] == [line[:10]]


@pytest.mark.parametrize("preset", ["default", "q-learning"])
def test_a_run_that_learns_says_nothing(preset, caplog):
    spec = small() if preset == "default" else table_spec(exploration=0.1, **{"network.initial": 1e9})
    env = Cue if preset == "default" else lambda: TransformReward(Steady(), lambda reward: -1e-3 * reward)
    assert not rlkit.Agent(env, spec, seed=0).learn(12_000).stats.notices
    assert not caplog.messages
