"""An agent in a user's hands: changed, copied, shared among threads, and given naive parts."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import rlkit
from rlkit import parts
from tests.agent.toys import Chain, same_weights, small_spec, table_spec

OBS = np.array([0.1, 0.2, 0.3, 0.4], np.float32)


def make(seed=0, backend="eager", env="CartPole-v1", **changes):
    return rlkit.Agent(env, small_spec(**changes), seed=seed, backend=backend)


def halve_in_place(agent):
    for weight in agent.network.parameters():
        weight.data.mul_(0.5)


def halve_by_vector(agent):
    vector_to_parameters(parameters_to_vector(agent.network.parameters()) / 2, agent.network.parameters())


def halve_by_assigning(agent):
    halves = {name: weight.detach() / 2 for name, weight in agent.network.named_parameters()}
    agent.network.load_state_dict(halves, strict=False, assign=True)


def halve_in_float64(agent):
    agent.network.double()
    halve_in_place(agent)


@pytest.mark.parametrize("halve", [halve_by_vector, halve_by_assigning, halve_in_float64])
def test_weights_that_are_replaced_count_as_changed_in_place(halve):
    agents, q = [], []
    for change in (halve_in_place, halve):
        agent = make(backend="auto").learn(20)
        agent.q_values(OBS)
        change(agent)
        q.append(agent.q_values(OBS))
        change(agent)
        agent.learn(
            10, callback=lambda agent, change=change: change(agent) if agent.num_timesteps == 25 else None
        )
        agents.append(agent)
    assert (q[0] == q[1]).all()
    assert same_weights(*agents)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda network: setattr(network, "head", nn.Linear(8, 2)), "network.head was undone"),
        (lambda network: setattr(network.hidden[0].bias, "data", torch.zeros(3)), "0.bias was undone"),
        (lambda network: network.hidden.append(nn.Linear(8, 8).double()), "only float32"),
    ],
)
def test_a_change_that_breaks_the_network_is_undone(change, message):
    agent = make()
    change(agent.network)
    with pytest.raises(rlkit.RlkitError, match=message):
        agent.learn(20)
    assert same_weights(agent, make())
    with pytest.raises(AttributeError):
        agent.spec = agent.spec.replace(gamma=0.5)


def test_a_network_left_in_training_mode_still_predicts_without_dropout():
    agent = rlkit.Agent("CartPole-v1", small_spec(), seed=0, backend="eager", encoder=nn.Dropout(0.9))
    expected = agent.q_values(OBS)
    agent.network.train()
    assert (agent.q_values(OBS) == expected).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_is_separate_and_learns_on_as_the_original_does(clone):
    agent = make().learn(20)
    twin = clone(agent).learn(10)
    assert not same_weights(agent, twin)
    assert same_weights(agent.learn(10), twin)


@pytest.fixture
def threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_that_predict_get_their_own_answers(threads):
    agent = make(backend="auto")
    expected = [agent.q_values(OBS * scale).tolist() for scale in range(4)]

    def is_always_right(scale):
        return all(agent.q_values(OBS * scale).tolist() == expected[scale] for _ in range(2000))

    assert all(threads.map(is_always_right, range(4)))


def test_a_seed_gives_the_same_weights_in_any_thread(threads):
    assert all(map(same_weights, list(threads.map(make, range(8))), map(make, range(8))))


def test_a_run_cannot_be_entered_twice_or_saved_from_another_thread(threads, tmp_path):
    agent = make()
    with pytest.raises(rlkit.RlkitError, match="already learning"):
        agent.learn(20, callback=lambda agent: agent.learn(1))
    with pytest.raises(rlkit.RlkitError, match="another thread"):
        agent.learn(20, callback=lambda agent: threads.submit(agent.save, tmp_path / "torn").result())
    assert agent.learn(3).num_timesteps == 5


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    make().save("~/agent.rlkit")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert same_weights(rlkit.Agent.load("~/agent.rlkit"), make())


@pytest.mark.parametrize("watcher", [rlkit.Checkpoint, rlkit.EvalCallback])
@pytest.mark.parametrize("path", [".", "logs/", f"{__file__}/agent.rlkit", 1000])
def test_a_path_that_cannot_be_written_is_refused_before_the_run(watcher, path):
    with pytest.raises(rlkit.RlkitError, match="path"):
        watcher(path=path)


def test_the_best_agent_of_another_run_is_not_taken_for_this_ones(tmp_path):
    best = tmp_path / "best.rlkit"
    rlkit.Agent(Chain(), table_spec(), seed=0, backend="eager").save(best)
    make().learn(20).learn(5, callback=rlkit.EvalCallback(every=5, episodes=1, path=best))
    assert rlkit.Agent.load(best).num_timesteps == 25


def test_an_eval_callback_used_again_plays_the_new_agents_env():
    evaluation = rlkit.EvalCallback(every=20, episodes=1)
    for env in ("CartPole-v1", "MountainCar-v0"):
        make(env=env).learn(20, callback=evaluation)
    assert evaluation.history[-1][1].mean == -200


@pytest.mark.parametrize(
    "answer",
    [
        lambda step: step.target_next.amax(-1),
        lambda step: parts.Backup.of_value(step, step.target_next.amax(-1, keepdim=True)),
        lambda step: parts.Backup.of_value(step, step.target_next.max()),
        lambda step: parts.Backup.of_action(step.target_next.argmax(-1, keepdim=True)),
        lambda step: parts.Backup.of_action(step.action, bonus=step.target_now[:, :1]),
        lambda step: parts.Backup.of_distribution(step.behaviour_next, offset=step.target_now[:, 0]),
    ],
)
def test_a_rule_with_a_stray_axis_is_refused_and_never_broadcast(answer):
    class Stray(parts.TargetSpec):
        kind: Literal["stray"] = "stray"

        def backup(self, step):
            return answer(step)

    with pytest.raises(rlkit.RlkitError, match="Backup"):
        make(target=Stray()).learn(20)


def test_a_policy_that_overlooks_the_mask_still_takes_no_illegal_action():
    class Blind(parts.PolicySpec):
        kind: Literal["blind"] = "blind"

        def probabilities(self, q, mask, level):
            return torch.full_like(q, 1 / q.shape[1])

    taxi = gymnasium.make("Taxi-v4", max_episode_steps=50)
    agent = rlkit.Agent(taxi, table_spec(policy=Blind()), seed=0, backend="eager").learn(50)
    assert agent.recent_returns == [-50]  # An illegal pickup or drop-off costs 10.
