import logging
import random
import signal
from collections import Counter
from typing import Literal

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import rlkit
from rlkit import parts
from tests.agent.toys import Chain, Sabotage, same_weights, small_spec, table_spec


def eager(env="CartPole-v1", spec=None, **options):
    return rlkit.Agent(env, spec or small_spec(), **{"seed": 0, "backend": "eager", **options})


@settings(max_examples=8)
@given(
    preset=st.sampled_from(["default", "sarsa", "nature-dqn"]),
    n_envs=st.sampled_from([1, 3]),
    calls=st.lists(st.integers(0, 25), min_size=2, max_size=5),
)
def test_splitting_learn_changes_nothing(preset, n_envs, calls):
    whole, split = (eager("Taxi-v4", small_spec(preset), n_envs=n_envs) for _ in range(2))
    whole.learn(sum(calls))
    for steps in calls:
        split.learn(steps).predict(0, deterministic=False, action_masks=[1] * 6)
    assert whole.num_timesteps == split.num_timesteps
    assert same_weights(whole, split)


def test_the_default_agent_is_compiled_and_ignores_how_learn_is_split():
    whole, split = (rlkit.Agent("CartPole-v1", seed=0) for _ in range(2))
    whole.learn(3000)
    for _ in range(10):
        split.learn(300)
    assert whole.backend == "numba"
    assert same_weights(whole, split)


def test_the_default_agent_solves_cartpole():
    # About one run in twenty is in a setback when it ends, and which one depends on the processor.
    agents = (rlkit.Agent("CartPole-v1", seed=seed).learn(50_000) for seed in range(4))
    assert sum(rlkit.evaluate(agent, episodes=20).mean >= 475 for agent in agents) >= 3


@pytest.mark.parametrize("preset", ["default", "sarsa", "dqn"])
def test_compiled_training_equals_eager(preset):
    env = "Taxi-v4" if preset == "sarsa" else "CartPole-v1"
    agents = [
        eager(env, small_spec(preset), backend=backend, n_envs=2).learn(120) for backend in ("eager", "numba")
    ]
    torch.testing.assert_close(*(agent.network.state_dict() for agent in agents), atol=1e-4, rtol=1e-4)


def test_averaging_predicts_with_the_moving_average_and_does_not_change_training():
    def weights(agent):
        return torch.nn.utils.parameters_to_vector(agent.network.parameters()).detach()

    plain, averaged = (eager(spec=small_spec(average_steps=span)) for span in (0, 4))
    expected = weights(plain)
    for step in range(1, 121):
        expected += (weights(plain) - expected) / min(4, max(1, step / 20))
        plain.learn(1)
    seen = []
    averaged.learn(120, callback=lambda agent: seen.append(weights(agent)))
    torch.testing.assert_close(weights(averaged), expected)
    assert torch.equal(seen[-1], weights(averaged))
    assert not torch.allclose(weights(plain), expected)


def test_weights_set_by_hand_are_trained_on_in_spite_of_averaging():
    agent, other = eager().learn(100), eager(seed=1)
    agent.network.load_state_dict(other.network.state_dict())
    torch.testing.assert_close(
        *(list(one.network.parameters()) for one in (agent.learn(5), other)), atol=0.02, rtol=0
    )


def test_an_env_that_asks_the_agent_as_it_steps_does_not_change_training():
    def ask(reward):
        asked.predict(np.zeros(4))
        return reward + 0 * len(asked.network.state_dict())

    asked = eager(gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), ask))
    assert same_weights(asked.learn(100), eager().learn(100))


def test_nudging_the_averaged_weights_only_nudges_training():
    def nudge(agent):
        for weight in agent.network.parameters():
            weight.data.mul_(0.999999)

    nudged, plain = eager().learn(200, callback=nudge), eager().learn(200)
    torch.testing.assert_close(*(one.network.state_dict() for one in (nudged, plain)), atol=2e-3, rtol=0)


def test_a_callbacks_clamp_holds_for_the_weights_that_train_and_not_only_for_their_average():
    def clamp(agent):
        agent.network.head.streams[0][0].bias.data.clamp_(max=0.5)

    def values(average_steps):
        network = {"hidden": [], "standardize_steps": 0, "head": "plain"}
        spec = rlkit.preset("default").replace(network=network, average_steps=average_steps)
        env = gymnasium.wrappers.TransformReward(Chain(), lambda _: 1.0)
        return rlkit.Agent(env, spec, seed=0).learn(10_000, callback=clamp).q_values(np.arange(3))

    np.testing.assert_allclose(values(50_000), values(0), atol=0.1)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_batch_size_that_keeps_coming_gets_the_actions_that_eager_torch_gives(deterministic):
    def actions(backend):
        agent = rlkit.Agent("CartPole-v1", small_spec(exploration=0.5), seed=0, backend=backend)
        generator, answers = np.random.default_rng(0), []
        for call in range(330):
            if call == 300:
                agent.network.head.streams[0][0].weight.data.neg_()
            rows = 5 + call % 2
            mask = (generator.random((rows, 2)) < [0.7, 1]) if call % 3 else None
            obs = generator.normal(size=(rows, 4))
            answers.append(agent.predict(obs, deterministic=deterministic, action_masks=mask)[0])
        return np.concatenate(answers).tolist()

    assert actions("numba") == actions("eager")


def test_q_learning_finds_the_cliff_edge_and_sarsa_a_safer_path():
    returns = {
        preset: rlkit.evaluate(rlkit.Agent("CliffWalking-v1", preset, seed=0).learn(50_000), episodes=1).mean
        for preset in ("q-learning", "sarsa")
    }
    assert returns["q-learning"] == -13
    assert returns["sarsa"] in (-15, -17)


class RefusesIllegalActions(gymnasium.Wrapper):
    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action]
        return self.env.step(action)


def test_taxi_is_solved_without_one_illegal_action():
    def taxi():
        return RefusesIllegalActions(gymnasium.make("Taxi-v4"))

    agent = rlkit.Agent(taxi, "q-learning", seed=0).learn(100_000)
    assert rlkit.evaluate(agent, taxi, episodes=200).mean >= 7
    assert agent.predict(0, action_masks=[0, 0, 0, 0, 0, 1])[0] == 5


def test_another_seed_gives_another_agent_and_global_generators_are_left_alone():
    def global_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = global_state()
    encoder = torch.nn.Dropout(0.5)
    agents = [eager(seed=seed, encoder=encoder).learn(30) for seed in (0, 0, 1)]
    assert global_state() == before
    assert [same_weights(agents[0], other) for other in agents[1:]] == [True, False]


def test_sarsa_backs_up_the_action_that_it_then_executes():
    backed_up = []

    class Spy(parts.Sarsa):
        kind: Literal["spy"] = "spy"

        def backup(self, step):
            backed_up.append(step.next_action.item())
            return super().backup(step)

    env, ends = Chain(), set()

    class Ends(rlkit.Callback):
        def on_episode(self, agent, episode):
            ends.add(episode.step - 1)

    eager(env, table_spec(target=Spy())).learn(100, callback=Ends())
    within = [step for step in range(99) if step not in ends]
    assert len(within) > 30
    assert [backed_up[step] for step in within] == [env.actions[step + 1] for step in within]


def test_ties_are_broken_evenly_while_training():
    env = Chain(action_space=gymnasium.spaces.Discrete(4), forward=None)
    eager(env, table_spec(exploration=0.0)).learn(300)
    counts = Counter(env.actions)
    assert chisquare([counts[action] for action in range(4)]).pvalue > 1e-3


def test_each_env_tosses_its_own_coin():
    envs = [Chain() for _ in range(64)]
    agent = eager(iter(envs).__next__, table_spec(exploration=0.5, **{"learner.learning_rate": 0}), n_envs=64)
    agent.network.entries.data[:, :, 1] = 1
    agent.learn(64 * 5)
    assert all(4 <= sum(env.actions[step] == 0 for env in envs) <= 30 for step in range(5))


def count_runs(monkeypatch, agent):
    """Counts each compiled step of the learner, with the clock at each run."""
    runs = {"update": [], "copy": []}
    agent.training.trainer.prepare()
    for name, step in agent.training.trainer.compiler.steps.items():
        if (times := runs.get(name.rpartition(".")[2])) is not None:
            monkeypatch.setattr(step, "run", lambda times=times: times.append(agent.num_timesteps))
    return runs


def test_the_target_syncs_on_its_own_interval(monkeypatch):
    agent = eager(spec=small_spec("nature-dqn", learner={"train_every": 10, "target_sync": {"every": 501}}))
    runs = count_runs(monkeypatch, agent)
    agent.learn(1100)
    assert runs["copy"] == [501, 1002]


@pytest.mark.parametrize("every", [1, 3, 20])
def test_one_env_and_eight_make_the_same_number_of_updates_and_syncs(monkeypatch, every):
    counts = []
    for n_envs in (1, 8):
        agent = eager(spec=small_spec("nature-dqn", learner={"train_every": every}), n_envs=n_envs)
        runs = count_runs(monkeypatch, agent)
        agent.learn(160)
        counts.append((len(runs["update"]), len(runs["copy"])))
    assert counts == [(160 // every - 10 // every, 160 // 7)] * 2


def test_intervals_and_goals_can_count_episodes(monkeypatch):
    learner = {"train_unit": "episodes", "updates": "per-step", "learning_starts": 0}
    agent = eager(Chain(), small_spec("nature-dqn", learner={**learner, "target_sync": {"unit": "episodes"}}))
    runs = count_runs(monkeypatch, agent)
    agent.learn(episodes=30)
    assert (agent.num_episodes, len(runs["copy"]), len(runs["update"])) == (30, 30 // 7, agent.num_timesteps)


@pytest.mark.parametrize("preset", ["nature-dqn", "default"])
def test_a_sync_carries_batch_statistics_to_the_target(preset):
    agent = eager(spec=small_spec(preset), encoder=torch.nn.BatchNorm1d(4, momentum=0.0))
    agent.network.encoder.module.running_mean.fill_(5)
    target = agent.learn(14).training.trainer.context.ledger.parts["training.learner.target"].network
    assert target.encoder.module.running_mean.tolist() == [5] * 4


def test_a_nan_reward_stops_the_run_and_leaves_the_weights_finite():
    agent = eager(Sabotage(gymnasium.make("CartPole-v1"), 30, lambda obs, _, *rest: (obs, np.nan, *rest)))
    with pytest.raises(parts.EnvError, match=r"CartPole-v1.* step 30.*reward"):
        agent.learn(100)
    assert all(weights.isfinite().all() for weights in agent.learn(20).network.parameters())


@pytest.mark.parametrize("spec", [small_spec(scale_rewards=False), table_spec()], ids=["network", "table"])
def test_a_diverged_loss_stops_the_run_and_keeps_the_last_checkpoint(spec, tmp_path):
    agent = eager(Sabotage(Chain(), 30, lambda obs, _, *rest: (obs, 1e38, *rest)), spec)
    with pytest.raises(parts.DivergenceError, match=r"Chain at step \d+: the loss"):
        agent.learn(200, callback=rlkit.Checkpoint(tmp_path / "agent", every=29))
    assert all(weights.isfinite().all() for weights in agent.network.parameters())
    assert rlkit.Agent.load(tmp_path / "agent").num_timesteps == agent.num_timesteps // 29 * 29


def explode(*_):
    raise RuntimeError("boom")


def test_an_agent_saves_and_goes_on_after_its_env_raises(tmp_path):
    agent = eager(Sabotage(Chain(), 25, explode), table_spec())
    with pytest.raises(RuntimeError, match="boom"):
        agent.learn(100)
    agent.save(tmp_path / "agent")
    loaded = rlkit.Agent.load(tmp_path / "agent", Chain(), backend="eager")
    assert agent.learn(50).num_timesteps == loaded.learn(50).num_timesteps == 74


@pytest.mark.parametrize(
    ("interrupt", "error"),
    [(explode, RuntimeError), (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
)
def test_a_callbacks_error_or_ctrl_c_loses_nothing(interrupt, error):
    agent = eager()
    with pytest.raises(error):
        agent.learn(100, callback=lambda agent: interrupt() if agent.num_timesteps == 25 else None)
    assert same_weights(agent.learn(25), eager().learn(50))


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        ({"learning_starts": 500}, "learning starts only after 500"),
        ({"target_sync": {"every": 900}}, "first copied"),
    ],
)
def test_a_run_too_short_to_learn_is_pointed_out_once(learner, reason, caplog):
    with caplog.at_level(logging.WARNING, "rlkit"):
        eager(spec=small_spec("nature-dqn", learner=learner)).learn(20).learn(20)
    assert [reason in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: eager(spec=small_spec(network={"hidden": [10**7, 10**7]})), r"network needs .* GB"),
        (lambda: eager("Acrobot-v1", table_spec(network={"bins": 1000})), r"table needs .* GB"),
        (lambda: eager(spec="q-learning"), "bounded observation.*network.bounds"),
        (lambda: eager(spec=small_spec(network="cnn")), "no image"),
        (lambda: eager(encoder=torch.nn.Linear(3, 3)), r"cannot take a batch of observations \(4,\)"),
        (lambda: eager(backend="nunba"), "Did you mean 'numba'"),
        (lambda: eager(backend="cuda-graph", device="cpu"), "does not run on cpu"),
        (lambda: eager(device="gpu"), "device must be"),
        (lambda: rlkit.EvalCallback(stop_at="475"), "stop_at must be a number"),
        (lambda: rlkit.StopAtReturn(float("nan")), "target must be a number"),
        (lambda: eager(seed=-1), "seed must be"),
        (lambda: eager().learn(), "total_timesteps or episodes"),
        (lambda: eager().learn(10.5), "whole number"),
        (lambda: eager().learn(10, callback=rlkit.Callback), "a callback is"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(make, message):
    with pytest.raises(rlkit.RlkitError, match=message):
        make()


class Branching(parts.TargetSpec):
    kind: Literal["branching"] = "branching"

    def backup(self, step):
        return parts.Backup.of_action(step.target_next.argmax(-1) if step.action.sum() > 0 else step.action)


class Counting(parts.Vanilla):
    kind: Literal["counting"] = "counting"
    _calls: int = 0

    def backup(self, step):
        self._calls += 1
        return super().backup(step) if self._calls < 100 else parts.Backup.of_action(step.action)


@pytest.mark.parametrize("rule", [Branching, Counting])
def test_a_part_that_cannot_be_compiled_runs_eagerly_with_one_line_said(rule, caplog):
    agent = eager(spec=small_spec(target=rule()), backend="auto").learn(30)
    assert agent.backend == "eager"
    assert ["eager backend" in message for message in caplog.messages] == [True]
    assert same_weights(agent, eager(spec=small_spec(target=rule())).learn(30))
    with pytest.raises(parts.CompileError):
        eager(spec=small_spec(target=rule()), backend="numba")
