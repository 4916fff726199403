"""`act` and `observe`: a loop of the user's own."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rlkit
from tests.agent.toys import CHAIN_Q, Chain, same_weights, small_spec, table_spec
from tests.envs.toys import Walk

OBS, LEGAL = np.array([0.1, 0.2], np.float32), np.array([1, 1, 0])


def from_env(env, spec, **options):
    return rlkit.Agent.from_spaces(
        env.observation_space, env.action_space, spec, **{"seed": 0, "backend": "eager", **options}
    )


def drive(agent, envs, steps, batched, at_each_call=lambda agent, call: agent):
    """The loop that a user would write, which resets each env as it ends."""

    def given(column):
        return (None if column[0] is None else list(column)) if batched else column[0]

    now = [env.reset(seed=place) for place, env in enumerate(envs)]
    for step in range(steps):
        obs, masks = given([obs for obs, _ in now]), given([info.get("action_mask") for _, info in now])
        agent = at_each_call(agent, 2 * step)
        action = agent.act(obs, action_masks=masks)
        results = [env.step(one) for env, one in zip(envs, action if batched else [action], strict=True)]
        next_obs, reward, terminated, truncated, infos = map(list, zip(*results, strict=True))
        agent = at_each_call(agent, 2 * step + 1)
        agent.observe(
            *(obs, action, *map(given, (reward, next_obs, terminated, truncated))),
            next_action_masks=given([info.get("action_mask") for info in infos]),
        )
        now = [
            env.reset() if ended or cut else (obs, info)
            for env, (obs, _, ended, cut, info) in zip(envs, results, strict=True)
        ]
    return agent


def through_a_file(path, calls, backend="eager"):
    def reload(agent, call):
        if call not in calls:
            return agent
        agent.save(path)
        rlkit.Agent.load(path).save(path)
        return rlkit.Agent.load(path, backend=backend)

    return reload


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("preset", rlkit.presets())
def test_it_gives_the_agent_that_learn_gives_across_saves_and_loads(preset, n_envs, tmp_path):
    def make():
        return gym.make("Taxi-v4" if n_envs == 1 or "table" in str(spec.network) else "CartPole-v1", 7)

    spec = small_spec(preset)
    learned = rlkit.Agent(make, spec, seed=0, n_envs=n_envs, backend="eager").learn(60)
    reload = through_a_file(tmp_path / "agent", {0, 1, 14, 25, 30})
    own = drive(
        from_env(make(), spec, n_envs=n_envs),
        [make() for _ in range(n_envs)],
        60 // n_envs,
        n_envs > 1,
        reload,
    )
    assert same_weights(own, learned)
    assert (own.num_episodes, own.recent_returns) == (learned.num_episodes, learned.recent_returns)


@pytest.mark.parametrize(
    ("masks", "batched"), [("info", False), ("info", True), ("key", False), ("key", True)]
)
def test_compiled_it_does_too_with_dicts_and_a_batch_of_one(masks, batched, tmp_path):
    spec, reload = small_spec(target="sarsa"), through_a_file(tmp_path / "agent", {41}, "numba")
    own = drive(from_env(Walk(masks), spec, backend="numba"), [Walk(masks)], 50, batched, reload)
    assert same_weights(own, rlkit.Agent(Walk(masks), spec, seed=0, backend="numba").learn(50))


def test_a_gymnasium_vector_env_needs_live_and_then_gives_what_learn_gives():
    def vector():
        return VectorWrapper(SyncVectorEnv([Chain] * 3, autoreset_mode=AutoresetMode.NEXT_STEP))

    def loop(tells):
        envs, agent, live = vector(), from_env(Chain(), small_spec(), n_envs=3), np.ones(3, bool)
        obs, _ = envs.reset(seed=0)
        while agent.num_timesteps < 80:
            action = agent.act(obs)
            next_obs, reward, terminated, truncated, _ = envs.step(action)
            agent.observe(obs, action, reward, next_obs, terminated, truncated, live=live if tells else None)
            obs, live = next_obs, ~(terminated | truncated)
        return agent

    with pytest.raises(rlkit.RlkitError, match=r"live=~\(terminated \| truncated\)"):
        loop(tells=False)
    assert same_weights(
        loop(tells=True), rlkit.Agent(vector(), small_spec(), seed=0, backend="eager").learn(80)
    )


def test_the_action_that_was_taken_is_the_one_learned_from():
    env, random = Chain(), np.random.default_rng(0)
    agent, (obs, _) = from_env(env, table_spec(exploration=0.0)), env.reset(seed=0)
    for action in random.integers(2, size=400):
        agent.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    np.testing.assert_allclose(agent.q_values(np.arange(3)), CHAIN_Q, atol=1e-3)


@pytest.mark.parametrize("how", ["another observation", "episode_start", "a dropped step"])
def test_no_return_runs_on_into_an_episode_that_starts_unannounced(how):
    agent = from_env(Chain(), table_spec(n_steps=2, **{"learner.learning_rate": 1}))
    agent.observe(0, agent.act(0) * 0, 1, 1, False, False)
    start = 2 if how == "another observation" else 1
    if how == "a dropped step":
        agent.act(1)
    agent.act(start, episode_start=None if start == 2 else True)
    agent.observe(start, 0, 100, 0, True, False)
    assert (agent.q_values(0)[0], agent.recent_returns) == (1, [100])


def test_an_env_that_reuses_its_array_is_learned_from_as_it_was():
    agent = rlkit.Agent.from_spaces(
        spaces.Box(0, 1, (1,), int), spaces.Discrete(1), table_spec(), backend="eager"
    )
    action = agent.act(array := np.array([0]))
    array[0] = 1
    agent.observe(array, action, 2, array, True, False)
    assert agent.q_values([[0], [1]]).tolist() == [[1], [0]]


def observe(agent, **changes):
    step = {"observation": OBS, "action": 0, "reward": 1.0, "next_observation": OBS + 1}
    flags = {"terminated": False, "truncated": False, "next_action_masks": LEGAL}
    agent.observe(**(step | flags | changes))


@pytest.mark.parametrize(
    ("waiting", "mistake", "message"),
    [
        (False, observe, r"Call act\(obs\) first"),
        (False, lambda agent: agent.act(OBS), "needs action_masks"),
        (False, lambda agent: agent.act(OBS * np.nan, LEGAL), "observation is nan"),
        (False, lambda agent: agent.act((OBS, {}), LEGAL), "must be a number"),
        (False, lambda agent: agent.act([OBS, OBS], [LEGAL] * 2), "n_envs=1, but was given 2"),
        (False, lambda agent: agent.act(OBS, 0 * LEGAL), "allows no action"),
        (False, lambda agent: agent.act(OBS, LEGAL, episode_start="yes"), "True or False"),
        (False, lambda agent: agent.learn(5), "does not know how to make"),
        (True, lambda agent: agent.act(OBS, LEGAL), "act was called twice"),
        (True, lambda agent: agent.learn(5), "waits for observe"),
        (True, lambda agent: observe(agent, observation=OBS + 1), "another obs than act"),
        (True, lambda agent: observe(agent, action=3), r"is 3, but must be one of Discrete\(3\)"),
        (True, lambda agent: observe(agent, action=0.5), "is 0.5"),
        (True, lambda agent: observe(agent, action=(0, None)), "the action is"),
        (True, lambda agent: observe(agent, action=2), "does not allow"),
        (True, lambda agent: observe(agent, reward=np.inf), "reward is inf"),
        (True, lambda agent: observe(agent, reward=OBS), r"reward has shape \(2,\)"),
        (True, lambda agent: observe(agent, next_observation=1.0), r"shape \(\)"),
        (
            True,
            lambda agent: observe(agent, next_observation=[OBS], next_action_masks=[LEGAL]),
            "the other is not",
        ),
        (True, lambda agent: observe(agent, terminated=None), "terminated is None"),
        (True, lambda agent: observe(agent, truncated={}), "truncated is {}"),
        (True, lambda agent: observe(agent, next_action_masks=None), "needs next_action_masks"),
        (
            True,
            lambda agent: observe(agent, next_action_masks=None, truncated=True),
            "needs next_action_masks",
        ),
        (True, lambda agent: observe(agent, next_action_masks=[1]), "needs 3 entries"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(waiting, mistake, message, tmp_path):
    space = spaces.Box(-9, 9, (2,))
    agents = [
        rlkit.Agent.from_spaces(space, spaces.Discrete(3), small_spec(), seed=0, backend="eager")
        for _ in "ab"
    ]
    for agent in agents:
        agent.act(OBS, LEGAL)
        observe(agent, next_observation=OBS)
        if waiting:
            agent.act(OBS, LEGAL)
    with pytest.raises(rlkit.RlkitError, match=message):
        mistake(agents[0])
    files = []
    for agent in agents:
        agent.save(tmp_path / "refused")
        if not waiting:
            agent.act(OBS, LEGAL)
        observe(agent, terminated=True, next_action_masks=None)
        agent.save(tmp_path / "later")
        files.append([(tmp_path / name).read_bytes() for name in ("refused", "later")])
    assert files[0] == files[1]


def test_the_first_act_that_succeeds_decides_on_masks():
    agent = from_env(Chain(), table_spec())
    with pytest.raises(rlkit.RlkitError, match="is 7"):
        agent.act(7, [1, 1])
    agent.observe(0, agent.act(0), 0, 1, False, False)
    with pytest.raises(rlkit.RlkitError, match="began to learn without masks"):
        agent.act(1, [1, 1])


def test_an_agent_goes_from_an_env_to_a_loop_and_back_with_its_replay(tmp_path):
    agent = rlkit.Agent("CartPole-v1", small_spec(), seed=0, backend="eager").learn(15)
    twin = copy.deepcopy(agent)
    for one in (agent, twin):
        drive(one, [gym.make("CartPole-v1")], 10, False)
    assert same_weights(agent, twin)
    assert twin.learn(10).training.trainer.buffer.ring.sizes.tolist() == [35]
    with pytest.raises(rlkit.RlkitError, match="already learning"):
        agent.learn(1, callback=lambda agent: agent.act(np.zeros(4)))


def test_a_row_that_was_not_live_in_a_loop_is_live_again_in_learn():
    agent = rlkit.Agent(Chain, small_spec(), n_envs=2, seed=0, backend="eager")
    agent.observe([0, 0], agent.act([0, 0]), [0, 0], [1, 1], [False] * 2, [False] * 2, live=[True, False])
    assert agent.learn(10).training.trainer.buffer.ring.sizes.tolist() == [6, 5]
