"""Arguments and wrappers: remembered, and never followed out of the process on a file's word."""

import sys
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec

import rlkit
from rlkit.checkpoint.archive import Archive, write_archive
from rlkit.parts import EnvError
from tests.agent.toys import Chain, same_weights, small_spec, table_spec
from tests.envs.toys import Walk


class Pays(Chain):
    replayable = True

    def __init__(self, wage=1, source=None):
        super().__init__()
        self.wage = wage
        opened.append(source)

    def step(self, action):
        return 0, self.wage, True, False, {}


def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


opened = []
DOUBLED = f"{__name__}:doubled"


@pytest.fixture(autouse=True)
def _registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(gym.registry, "Pays-v0", EnvSpec("Pays-v0", Pays))
    monkeypatch.setitem(gym.registry, "Rich-v0", EnvSpec("Rich-v0", Pays, kwargs={"wage": 50}))
    opened.clear()


def make(env="Pays-v0", spec=None, **options):
    return rlkit.Agent(env, spec or table_spec(), seed=0, backend="eager", **options)


def saved(env="Pays-v0", **options):
    make(env, **options).learn(3).save("agent")
    opened.clear()
    return rlkit.Agent.load("agent")


def test_arguments_reach_evaluations_resumes_and_snapshots():
    agent = saved(env_kwargs={"wage": 3})
    assert rlkit.evaluate(agent).mean == rlkit.evaluate(agent.snapshot(), "Pays").mean == 3
    assert agent.learn(1).recent_returns == [3] * 4
    assert rlkit.evaluate(agent, env_kwargs={"wage": 4}).mean == 4
    assert rlkit.evaluate(make(Pays, env_kwargs={"wage": 5})).mean == 5


def test_a_function_that_is_given_again_gets_its_arguments_and_wrappers_again():
    agent = saved(Pays, env_kwargs={"wage": 3}, wrappers=[doubled])
    with pytest.raises(EnvError, match="does not know how to make"):
        agent.learn(1)
    assert rlkit.Agent.load("agent", Pays).learn(1).recent_returns == [6] * 4
    assert rlkit.Agent.load("agent", lambda: Pays()).learn(1).recent_returns[-1] == 1


def test_another_id_keeps_the_wrappers_and_its_own_arguments():
    agent = make(env_kwargs={"wage": 3}, wrappers=[doubled, DOUBLED])
    assert [rlkit.evaluate(agent, env).mean for env in (None, "Rich-v0", Pays)] == [12, 200, 1]
    assert rlkit.evaluate(agent, wrappers=[]).mean == 3


def test_gymnasiums_own_envs_and_plain_wrappers_need_no_naming():
    options = {"env_kwargs": {"map_name": "8x8"}, "wrappers": [gym.wrappers.FlattenObservation]}
    agent = saved("FrozenLake-v1", spec=small_spec(), **options)
    assert agent.learn(1).spaces.observation_space.shape == (64,)


def test_a_saved_wrapper_is_neither_imported_nor_left_out():
    agent = saved(wrappers=[doubled])
    for use in (lambda: agent.learn(1), lambda: rlkit.evaluate(agent, "Pays-v0")):
        with pytest.raises(EnvError, match=rf"wrappers=\['{DOUBLED}'\]"):
            use()
    assert rlkit.Agent.load("agent", wrappers=[DOUBLED]).learn(1).recent_returns == [2] * 4


@pytest.mark.parametrize("source", ["prices.csv", ["a", 1], {"host": "a"}, {"a/b": 1}])
def test_text_that_a_file_would_give_an_env_waits_for_the_user_to_name_that_env(source):
    agent = saved(env_kwargs={"source": source})
    with pytest.raises(EnvError, match=r"would be given source=.*env='Pays-v0'"):
        rlkit.evaluate(agent)
    assert opened == []
    rlkit.evaluate(agent, "Pays-v0")
    assert opened == [source]


@pytest.mark.parametrize(
    "env",
    [
        {"id": "CartPole-v1", "wrappers": ["planted:wrap"]},
        {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers:HumanRendering"]},
        {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers.planted:TimeLimit"]},
        {"id": "CartPole-v1", "kwargs": {"render_mode": "human"}},
        {"id": "MinAtar/Breakout-v1", "kwargs": {"game": "planted"}},
    ],
)
def test_a_strangers_recipe_is_not_followed(env, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    saved()
    write_archive("agent", {**Archive("agent").tree, "env": env})
    with pytest.raises(EnvError, match="name it yourself"):
        rlkit.Agent.load("agent").learn(1)
    assert "planted" not in sys.modules


def test_what_a_file_cannot_hold_is_asked_for_and_never_left_at_its_default():
    agent = saved(env_kwargs={"wage": 3, "source": object()}, wrappers=[lambda env: env])
    with pytest.raises(EnvError, match="could not hold the env's 'source'"):
        agent.learn(1)
    with pytest.raises(EnvError, match="could not hold the env's 'wrappers'"):
        rlkit.evaluate(agent, env_kwargs={"source": 0})
    assert rlkit.evaluate(agent, env_kwargs={"source": 0}, wrappers=[]).mean == 3


def test_an_env_that_changes_its_arguments_changes_neither_other_envs_nor_the_recipe():
    agent = make(env_kwargs={"source": [100]}, n_envs=2)
    opened[0][0] = 0
    rlkit.evaluate(agent)
    assert opened == [[0], [100], [100]]


def test_a_load_into_other_arguments_starts_a_new_episode(caplog):
    make("FrozenLake-v1").learn(1).save("agent")
    agent = rlkit.Agent.load("agent", env_kwargs={"is_slippery": False})
    assert agent.training.envs.lengths.tolist() == [0]
    assert "saved in FrozenLake-v1, so FrozenLake-v1 (is_slippery=False) starts" in caplog.text


def test_an_atari_id_takes_the_arguments_of_its_vector_env():
    assert (
        make("ALE/Pong-v5", small_spec(), env_kwargs={"full_action_space": True}).spaces.layout.n_actions
        == 18
    )


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pays-v0", {"env_kwargs": {"wag": 3}}, "unexpected keyword argument 'wag'"),
        ("Pays-v0", {"env_kwargs": "wage=3"}, "must be a dict"),
        (Chain(), {"env_kwargs": {"wage": 3}}, "go with an id or a function"),
        ("Pays-v0", {"wrappers": ["nowhere:wrap"]}, "cannot find the wrapper 'nowhere:wrap'"),
        ("Pays-v0", {"wrappers": ["doubled"]}, "module:name"),
        ("Pays-v0", {"wrappers": [lambda env: None]}, "must return an env"),
        ("ALE/Pong-v5", {"wrappers": [doubled]}, "takes no wrappers"),
        (Chain(), {"env_workers": 2}, "need an id or a function"),
        ("Pays-v0", {"env_workers": 3, "n_envs": 2}, "at least as many envs"),
        ("Pays-v0", {"env_workers": -1}, "env_workers is -1"),
        ("Pendulum-v1", {"env_workers": 2}, "DiscretizeAction"),
    ],
)
def test_a_mistake_is_named(env, options, message):
    with pytest.raises(EnvError, match=message):
        make(env, **options)


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_workers_change_nothing_and_a_resume_may_have_another_number(workers, caplog):
    alone, shared = (make(Walk, small_spec(), n_envs=5, env_workers=count) for count in (0, workers))
    shared.learn(40).save("agent")
    resumed = rlkit.Agent.load("agent", Walk, env_workers=3 - workers, backend="eager")
    assert same_weights(resumed.learn(40), alone.learn(80))
    assert (resumed.recent_returns, caplog.messages) == (alone.recent_returns, [])
    for agent in (shared, resumed):
        agent.close()


def test_a_spawned_worker_makes_an_id_that_was_registered_here(monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", "gymnasium.envs.toy_text:TaxiEnv"))
    spawning = partial(gym.vector.AsyncVectorEnv, context="spawn")
    monkeypatch.setattr("rlkit.envs.drivers.workers.AsyncVectorEnv", spawning)
    agent = make("Mine-v0", env_workers=1).learn(20)
    agent.close()
    assert same_weights(agent, make("Mine-v0").learn(20))


class Fragile(Chain):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.draw = fault, np.random.random()

    def step(self, action):
        if len(self.actions) == 5 and self.fault:
            self.actions.append(action)
            self.fault()
        obs, _, *rest = super().step(action)
        return obs, self.draw, *rest


def test_workers_do_not_share_numpys_global_generator():
    agent = make(lambda: Fragile(None), env_workers=2).learn(2)
    assert len(set(agent.training.envs.reward)) == 2
    agent.close()


def test_an_error_in_a_worker_keeps_its_type_and_traceback_and_the_agent_goes_on():
    agent = make(lambda: Fragile(lambda: 1 / 0), env_workers=2)
    with pytest.raises(ZeroDivisionError) as error:
        agent.learn(100)
    assert "in step" in error.value.__notes__[0]
    assert agent.learn(10).num_timesteps == 20
    agent.close()


def test_a_worker_that_dies_costs_neither_the_agent_nor_a_stray_process():
    before = set(psutil.Process().children())
    agent = make(lambda: Fragile(lambda: psutil.Process().kill()), env_workers=2)
    workers = set(psutil.Process().children()) - before
    with pytest.raises(EnvError, match="worker has died"):
        agent.learn(100)
    agent.save("agent")
    agent.close()
    assert rlkit.Agent.load("agent", Chain).learn(10).num_timesteps == 20
    assert not psutil.wait_procs(workers, timeout=10)[1]
