"""An env is the user's: it gets one seed, only the actions chosen now, and is never swapped for another."""

import copy
import gc
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecMonitor

import rlkit
from rlkit.envs import open_envs
from rlkit.parts import EnvError
from rlkit.sb3 import DQN
from tests.agent.toys import same_weights, small_spec, table_spec
from tests.envs.toys import KINDS, Count, Scripted, play


class Days(gym.Env):
    """Each episode is the next of 360 days. A seed rewinds to the first."""

    observation_space, action_space = spaces.Discrete(25), spaces.Discrete(2)

    def __init__(self, rewinds=True):
        self.rewinds, self.cursor, self.days, self.seeds, self.orders = rewinds, 0, [], [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.seeds.append(seed)
            self.cursor *= not self.rewinds
        self.day, self.cursor, self.hour = self.cursor, (self.cursor + 1) % 360, 0
        return 0, {}

    def step(self, action):
        self.orders.append(action)
        self.days += [self.day] * (self.hour == 0)
        self.hour += 1
        return self.hour, float(self.day), self.hour == 24, False, {}


class SavedDays(Days):
    def state_dict(self):
        return {"day": self.day, "cursor": self.cursor, "hour": self.hour}

    def load_state_dict(self, state):
        vars(self).update(state)


def agent_on(env, spec=None, **options):
    return rlkit.Agent(env, spec or table_spec(), **{"seed": 0, "backend": "eager", **options})


def face_on(env, **options):
    return DQN("MlpPolicy", env, **{"seed": 0, "buffer_size": 100, "learning_starts": 10**6, **options})


@pytest.mark.parametrize("make", [partial(agent_on, backend="auto"), face_on])
def test_a_time_series_is_seen_to_its_end(make):
    check_env(Days(), skip_render_check=True)
    make(env := Days()).learn(9000)
    assert (env.days[:360], env.seeds) == (list(range(360)), [0])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.startswith(("sync", "wrapped", "dummy"))])
def test_each_env_of_a_vector_gets_one_seed(kind):
    members = [Days(), Days()]
    agent = agent_on(KINDS[kind]([lambda env=env: env for env in members]), backend="auto")
    agent.learn(5000).training.envs.disturb()
    agent.learn(10)
    assert [env.seeds for env in members] == [[0], [1]]


def test_nothing_that_a_user_does_between_two_runs_leads_to_another_seed(tmp_path):
    agent = agent_on(env := Days()).learn(30)
    for use in (env.reset, lambda: rlkit.evaluate(agent, env, 1), lambda: agent.save(tmp_path / "agent")):
        use()
        agent.learn(30)
    rlkit.Agent.load(tmp_path / "agent", env).learn(30)
    model = face_on(other := Days()).learn(30).learn(30)
    model.set_env(other)
    model.learn(30).save_replay_buffer(tmp_path / "replay")
    model.load_replay_buffer(tmp_path / "replay")
    model.learn(30)
    assert env.seeds == other.seeds == [0]


def test_any_evaluation_of_the_training_env_in_a_callback_starts_a_new_episode():
    def evaluate(agent):
        if agent.num_timesteps == 5:
            rlkit.evaluate(lambda obs: 0, env, 1, max_steps=9)

    agent_on(env := Days()).learn(7, callback=evaluate)
    assert (env.day, env.hour) == (2, 2)


class DrawsItsMap(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.goal = self.np_random.integers(4)
        return 0, {}

    def step(self, action):
        return 0, float(action == self.goal), True, False, {}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_map_that_is_drawn_when_seeded_stays_also_across_a_resume(seed, tmp_path):
    agent = agent_on(env := DrawsItsMap(), table_spec(exploration=0.01), seed=seed, backend="auto")
    assert rlkit.evaluate(agent.learn(20_000), env).mean == 1
    agent.save(tmp_path / "agent")
    assert np.mean(rlkit.Agent.load(tmp_path / "agent", DrawsItsMap()).learn(100).recent_returns) > 0.9


@pytest.mark.parametrize("wrap", [lambda env: env, partial(gym.wrappers.TimeLimit, max_episode_steps=99)])
@pytest.mark.parametrize("kind", [Days, SavedDays])
def test_loading_sends_no_old_action(kind, wrap, tmp_path):
    agent_on(wrap(kind())).learn(100).save(tmp_path / "agent")
    agent = rlkit.Agent.load(tmp_path / "agent", wrap(env := kind()))
    assert (env.orders, env.seeds) == ([], [0])
    assert agent.learn(3).num_timesteps == 100 + len(env.orders)


@pytest.mark.parametrize("kind", [Days, SavedDays])
def test_a_resume_is_exact_through_state_dict_or_else_said(kind, tmp_path, caplog):
    unbroken = agent_on(kind()).learn(60)
    unbroken.save(tmp_path / "agent")
    resumed = rlkit.Agent.load(tmp_path / "agent", kind(), backend="eager")
    assert same_weights(unbroken.learn(60), resumed.learn(60)) == (kind is SavedDays)
    assert ["give it state_dict()" in line for line in caplog.messages] == [True] * (kind is Days)


def test_an_env_object_is_never_replaced_by_the_stock_one(tmp_path):
    env = gym.make("CartPole-v1")
    env.unwrapped.force_mag = -10
    agent = agent_on(env, small_spec())
    agent.save(tmp_path / "agent")
    for use in (
        lambda: rlkit.evaluate(agent),
        lambda: agent.learn(1, callback=rlkit.EvalCallback()),
        lambda: rlkit.Agent.load(tmp_path / "agent").learn(1),
        lambda: copy.deepcopy(agent).learn(1),
        lambda: rlkit.evaluate(face_on(env).agent),
    ):
        with pytest.raises(EnvError, match="does not know how to make this agent's env"):
            use()


def test_a_function_makes_a_new_env_for_each_evaluation_and_for_a_copy():
    made = []

    def make():
        made.append(SavedDays())
        return made[-1]

    agent, watcher = agent_on(make), rlkit.EvalCallback(every=30, episodes=2)
    agent.learn(30, callback=watcher)
    assert rlkit.evaluate(agent, episodes=2).returns.tolist() == watcher.history[0][1].returns.tolist()
    assert copy.deepcopy(agent).learn(5).num_timesteps == 35
    assert [len(env.orders) for env in made] == [30, 48, 48, 5]


def test_a_function_that_hands_out_the_training_env_does_not_get_it_closed_or_seeded():
    env = Days()
    agent = agent_on(lambda: env).learn(30)
    env.close = pytest.fail
    rlkit.evaluate(agent, episodes=1)
    assert (agent.learn(1).num_timesteps, env.seeds, env.hour) == (31, [0], 1)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper, lambda env: KINDS["dummy"]([lambda: env])])
def test_only_an_env_that_the_function_has_made_is_closed(wrap):
    closed = []

    class Closing(Days):
        def close(self):
            closed.append(self)

    def make():
        env = Closing()
        gc.collect(1)  # An env that takes long to make is no longer among the youngest objects.
        return wrap(env)

    env = Closing()
    rlkit.evaluate(lambda _: 0, lambda: wrap(env), 1)
    assert not closed
    rlkit.evaluate(lambda _: 0, make, 1)
    assert len(closed) == 1


@pytest.mark.parametrize("kind", ["subproc", "async-SameStep", "async-NextStep"])
def test_envs_in_other_processes_that_were_used_between_two_runs_start_anew(opened, kind):
    envs = opened(kind, [Count])
    for is_used, expected in ((False, 1), (True, 0)):
        envs.reset()
        envs.step()
        envs.leave()
        if is_used:
            envs.source.step(np.zeros(1, int))
        envs.ready()
        assert envs.obs[""].item() == expected


def test_an_agent_that_learned_with_masks_does_not_guess_without_them():
    agent = agent_on("Taxi-v4", small_spec())
    for use in (lambda: agent.predict(3), lambda: evaluate_policy(agent, gym.make("Taxi-v4"), 1, warn=False)):
        with pytest.raises(EnvError, match="action_masks="):
            use()
    with pytest.raises(EnvError, match="gives none"):
        rlkit.evaluate(agent, Scripted(spaces.Discrete(500), 0, action_space=spaces.Discrete(6)))
    with pytest.raises(EnvError, match="allows no action"):
        agent.predict(3, action_masks=[0] * 6)
    assert agent.predict(3, action_masks=np.eye(6)[4])[0] == 4


@pytest.mark.parametrize("rewinds", [False, True])
@pytest.mark.parametrize("kind", ["list", "dummy", "sync-NextStep", "wrapped-Disabled"])
def test_evaluations_of_one_env_object_skip_and_repeat_nothing(rewinds, kind):
    days = Days(rewinds)
    agent, env = agent_on(Days()), days if kind == "list" else KINDS[kind]([lambda: days])
    assert [rlkit.evaluate(agent, env, 1).mean / 24 for _ in range(4)] == [0, 1, 2, 3]
    assert rlkit.evaluate(agent, env, 2, seed=7).returns[0] / 24 == (0 if rewinds else 4)
    assert (days.seeds, len(days.orders)) == ([0, 7], 6 * 24)


class Prices(Days):
    def __init__(self, df):
        super().__init__()


def test_an_id_with_a_dataframe_among_its_arguments_trains(monkeypatch, tmp_path):
    frame = pd.DataFrame({"close": [1.0, 2.0]})
    monkeypatch.setitem(
        gym.registry, "Prices-v0", gym.envs.registration.EnvSpec("Prices-v0", Prices, kwargs={"df": frame})
    )
    for env in ("Prices-v0", gym.make("Prices-v0", df=frame[:1])):
        agent_on(env).learn(5).save(tmp_path / "agent")
        assert face_on(env).learn(8).num_timesteps == 8


@pytest.mark.parametrize("kind", ["list", "wrapped-NextStep", "dummy-wrapped"])
@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_an_action_has_its_spaces_type(kind, dtype):
    env = Scripted(spaces.Discrete(1), 0, action_space=spaces.Discrete(3, dtype=dtype))
    agent = agent_on(KINDS[kind]([lambda: env])).learn(4)
    assert {type(action) for action in (*env.actions, agent.predict(0)[0], agent.act(0))} == {dtype}


class Suit(VectorEnv):
    """With the habits of SuperSuit's: one env's spaces, bytes for flags, and a list of infos."""

    metadata, num_envs = {}, 2
    observation_space, action_space = Count.observation_space, Count.action_space

    def __init__(self):
        self.time, self.seeds = 0, []

    def reset(self, seed=None, options=None):
        self.time, self.seeds = 0, [*self.seeds, seed]
        return np.zeros((2, 1), np.float32), [{}, {}]

    def step(self, actions):
        self.time = (self.time + 1) % 3
        infos = [{} if self.time else {"terminal_observation": np.full(1, 3, np.float32)} for _ in range(2)]
        cut = np.full(2, not self.time, np.uint8)
        return np.full((2, 1), self.time, np.float32), np.ones(2, np.float32), 0 * cut, cut, infos

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        return self.step(self.actions)


class SuitAsVecEnv(VecEnvWrapper):
    def __init__(self, venv):
        self.venv, self.num_envs, self.render_mode = venv, venv.num_envs, None
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def reset(self):
        obs, self.reset_infos = self.venv.reset()
        return obs

    def step_wait(self):
        obs, rewards, terminated, truncated, infos = self.venv.step_wait()
        return obs, rewards, terminated | truncated, infos

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs if attr_name == "render_mode" else self.venv.get_attr(attr_name)

    def getattr_recursive(self, name):
        raise AttributeError(name)

    def getattr_depth_check(self, name, already_found):
        return None


@pytest.mark.parametrize("wrap", [lambda env: env, SuitAsVecEnv, lambda env: VecMonitor(SuitAsVecEnv(env))])
def test_supersuits_vector_envs_get_their_seed_and_keep_their_truncations(wrap):
    envs = open_envs(wrap(suit := Suit()), seed=4)
    steps = [(step[1][""][0], step[6][""][0], *step[4:6]) for step in play(envs, 4)[1]]
    assert steps == [(0, 1, False, False), (1, 2, False, False), (2, 3, False, True), (0, 1, False, False)]
    assert suit.seeds == [4]
    assert agent_on(wrap(Suit())).learn(12).recent_returns == [3] * 4
    assert isinstance(wrap(suit), VectorEnv) or face_on(wrap(Suit())).learn(16).num_timesteps == 16


def test_a_key_that_cannot_be_used_is_named_with_a_way_to_drop_it():
    space = spaces.Dict(direction=spaces.Discrete(4), mission=spaces.Text(9))
    env = Scripted(space, {"direction": 1, "mission": "go"})
    with pytest.raises(EnvError, match=r"observation\['mission'\], a Text.*FilterObservation\(env, keys\)"):
        agent_on(env)
    assert agent_on(gym.wrappers.FilterObservation(env, ["direction"])).learn(3).num_timesteps == 3


class CutAtOnce(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -1.0, False, True, {}

    def action_masks(self):
        return [True, False]


def test_a_final_mask_in_another_process_is_seen():
    spec, vec_env = table_spec(gamma=0.9), SubprocVecEnv([CutAtOnce] * 2, start_method="fork")
    for agent in (agent_on(vec_env, spec), agent_on(CutAtOnce, spec, env_workers=2)):
        agent.learn(300).close()
        assert agent.q_values(0)[0] == pytest.approx(-10, abs=0.01)
    vec_env.close()


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_a_table_refuses_a_whole_number_outside_its_box_and_bins_a_float(dtype, tmp_path):
    def env(dtype):
        return Scripted(spaces.Box(0, 3, (1,), dtype), np.array([3], dtype), then_obs=np.array([8], dtype))

    agent = agent_on(env(dtype))
    agent.save(tmp_path / "agent")
    loaded = rlkit.Agent.load(tmp_path / "agent")
    for use in (
        lambda: agent.learn(5),
        lambda: loaded.predict(np.array([8], np.float32)),
        lambda: loaded.act([8]),
    ):
        with pytest.raises(EnvError, match=r"is 8(\.0)? at \[0\].*within Box\(0, 3.*table"):
            use()
    binned = agent_on(env(np.float32)).learn(5)
    assert (binned.q_values([8.0]) == binned.q_values([3.0])).all()
    assert agent_on(env(dtype), small_spec()).learn(5).num_timesteps == 5


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_with_life_loss_info_games_are_episodes_and_no_step_is_lost(mode):
    def game(**options):
        envs = open_envs(AtariVectorEnv("breakout", 1, autoreset_mode=mode, **options), seed=0)
        random, terminations = np.random.default_rng(0), 0
        while not envs.finished:
            envs.action[:] = random.integers(4)
            envs.step()
            terminations += envs.terminated[0]
        return envs.finished, envs.steps, terminations

    plain, by_life = game(), game(life_loss_info=True)
    assert plain[:2] == by_life[:2]
    assert (plain[2], by_life[2], by_life[1]) == (1, 5, by_life[0][0].length)


def test_many_leaves_compile_to_no_more_than_a_few_and_learn_as_the_flat_space_does():
    def agent(count, flat):
        space = spaces.Dict({f"{number:04}": spaces.Box(0, 1, (2,)) for number in range(count)}, seed=0)
        env = Scripted(space, space.sample(), then_obs=space.sample())
        return agent_on(gym.wrappers.FlattenObservation(env) if flat else env, small_spec(), backend="numba")

    def lines(agent):
        steps = agent.training.trainer.compiler.steps.values()
        return sum(step.built.program.source.count("\n") for step in steps)

    many, flat = agent(300, False), agent(300, True)
    assert lines(many) <= 1.1 * lines(flat)
    torch.testing.assert_close(*(one.learn(30).network.state_dict() for one in (many, flat)))


def test_a_small_return_is_not_printed_as_zero():
    assert "0.0400 +- 0.0" in repr(rlkit.Evaluation(np.full(3, 0.04), np.ones(3), 0))
