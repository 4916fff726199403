"""Scripts as Stable-Baselines3's users write them, with its real helpers, and the logs that they leave."""

import cProfile
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import HParam, configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.results_plotter import load_results
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlkit
from benchmarks.sb3_face import plain_agent
from rlkit.cli import main
from rlkit.sb3 import DQN
from tests.sb3.toys import IMAGE, MIXED, Noise, ours, theirs


def cartpole():
    return Monitor(gymnasium.make("CartPole-v1"))


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: {one.step: one.value for one in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def test_train_evaluate_save_load_and_continue():
    model = ours(Monitor(gymnasium.make("CartPole-v1"), "run", allow_early_resets=False), verbose=1)
    model.learn(total_timesteps=int(1e2), log_interval=2, progress_bar=True)
    assert load_results(".").r.tolist() == [episode["r"] for episode in model.ep_info_buffer]
    model.save("dqn_cartpole")
    del model
    model = DQN.load("dqn_cartpole", env=cartpole(), print_system_info=True, backend="eager")
    mean, _ = evaluate_policy(model, model.get_env(), n_eval_episodes=2)
    assert mean >= 8
    vec_env = model.get_env()
    obs, rewards, _, _ = vec_env.step(model.predict(vec_env.reset(), deterministic=True)[0])
    assert (obs.shape, rewards.tolist()) == ((1, 4), [1])
    assert model.learn(20, reset_num_timesteps=False).num_timesteps == 120


def test_the_monitor_of_get_env_knows_the_training_episodes():
    model = ours(Noise(IMAGE)).learn(12)
    assert model.get_env().env_method("get_episode_lengths") == [[5, 5]]
    assert model.get_env().reset().shape == (1, 3, 36, 40)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_evaluations_and_checkpoints_come_at_the_same_steps_under_the_same_names(n_envs):
    seen = []
    for make in (ours, theirs):
        out = Path(make.__name__)
        saving = callbacks.CheckpointCallback(12, str(out), save_replay_buffer=True)
        scoring = callbacks.EvalCallback(
            cartpole(), eval_freq=18, n_eval_episodes=1, best_model_save_path=str(out), log_path=str(out)
        )
        model = make(make_vec_env("CartPole-v1", n_envs))
        for _ in range(2):
            model.learn(28 * n_envs, [saving, scoring], reset_num_timesteps=False)
        steps = np.load(out / "evaluations.npz")["timesteps"].tolist()
        seen.append(
            (sorted(path.name for path in out.iterdir()), steps, saving.n_calls, scoring.num_timesteps)
        )
        assert DQN.load(out / "best_model").num_timesteps in steps
    assert seen[0] == seen[1]


def test_every_kind_of_callback_can_stop_a_run():
    def after_evaluation(**child):
        return callbacks.EvalCallback(cartpole(), eval_freq=10, n_eval_episodes=1, **child)

    class Stop(rlkit.Callback):
        def on_episode(self, agent, episode):
            return False

    stalled = callbacks.StopTrainingOnNoModelImprovement(0)
    for callback, steps in (
        (after_evaluation(callback_on_new_best=callbacks.StopTrainingOnRewardThreshold(1)), [10]),
        (after_evaluation(callback_after_eval=stalled), range(20, 200, 10)),
        (callbacks.StopTrainingOnMaxEpisodes(3), [15]),
        (callbacks.EveryNTimesteps(7, callbacks.ConvertCallback(lambda *_: False)), [7]),
        (lambda local, _: local["self"].num_timesteps < 9, [9]),
        (Stop(), [5]),
    ):
        model = ours(gymnasium.make("CartPole-v1", max_episode_steps=5))
        assert model.learn(1000, callback).num_timesteps in steps


def test_locals_hold_each_step_as_a_vec_env_would_give_it():
    def steps(make):
        seen = []
        make(Noise(MIXED, length=2), "MultiInputPolicy").learn(
            4, lambda local, _: seen.append(dict(local)) or True
        )
        last, info = seen[-1], seen[-1]["infos"][0]
        assert last["rewards"] == last["actions"]
        shapes = [
            {name: leaf.shape for name, leaf in obs.items()}
            for obs in (last["new_obs"], info["terminal_observation"])
        ]
        return shapes, sorted(info), sorted(info["episode"]), info["TimeLimit.truncated"]

    assert steps(ours) == steps(theirs)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda: make_vec_env(
            "CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
        ),
        lambda: VecFrameStack(make_vec_env("CartPole-v1", 2), 3),
        lambda: VecFrameStack(
            make_vec_env(lambda: Noise(gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8)), 2), 4
        ),
        lambda: VecNormalize(make_vec_env("CartPole-v1", 2)),
    ],
    ids=["subprocess", "stacked", "stacked-images", "normalized"],
)
def test_the_face_and_a_plain_agent_both_train_and_are_evaluated_on_a_vec_env(wrap):
    env = wrap()
    spec = rlkit.preset("nature-dqn").replace(learner={"learning_starts": 50}, buffer={"capacity": 100})
    face = ours(
        env, "CnnPolicy" if len(env.observation_space.shape) == 3 else "MlpPolicy", learning_starts=50
    )
    for model, shown in ((face, face.get_env()), (rlkit.Agent(env, spec, seed=0, backend="eager"), env)):
        assert model.learn(56).num_timesteps == 56
        assert len(evaluate_policy(model, shown, 2, return_episode_rewards=True)[0]) == 2
    env.close()


def test_normalisation_reaches_the_evaluation_env_and_the_checkpoints():
    env, other = (VecNormalize(make_vec_env("CartPole-v1"), training=training) for training in (True, False))
    saving = callbacks.CheckpointCallback(40, ".", save_vecnormalize=True)
    model = ours(env).learn(40, [callbacks.EvalCallback(other, eval_freq=40, n_eval_episodes=1), saving])
    assert model.get_vec_normalize_env() is env
    np.testing.assert_array_equal(other.obs_rms.mean, env.obs_rms.mean)
    assert Path("rl_model_vecnormalize_40_steps.pkl").exists()
    assert all(episode["r"] == episode["l"] for episode in model.ep_info_buffer)


class Succeeding(Noise):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": self.time == self.length}


def test_tensorboard_and_the_terminal_get_the_same_keys_folders_and_steps(capsys):
    logs = []
    for make in (ours, theirs):
        model = make(Succeeding(gymnasium.spaces.Discrete(2)), tensorboard_log=make.__name__, verbose=1)
        model.learn(40).learn(20, reset_num_timesteps=False).learn(20)
        printed = {line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("|")}
        logs.append((printed, {run.name: scalars(run) for run in Path(make.__name__).iterdir()}))
    (printed, runs), (expected_print, expected) = logs
    assert printed == expected_print
    assert runs.keys() == expected.keys() == {"DQN_1", "DQN_2"}
    for tag, values in expected["DQN_1"].items():
        assert runs["DQN_1"][tag].keys() == values.keys()
        if tag not in ("time/fps", "train/loss", "rollout/ep_rew_mean"):
            assert runs["DQN_1"][tag] == pytest.approx(values)


def test_a_callback_logs_through_a_real_logger_and_so_does_set_logger():
    class Logging(callbacks.BaseCallback):
        def _on_training_start(self):
            self.logger.record("hparams", HParam({"gamma": self.model.gamma}, {"x": 0}), exclude="stdout")

        def _on_step(self):
            self.logger.record("mine", self.num_timesteps)
            return True

    ours(tensorboard_log="logs").learn(20, [Logging(), callbacks.LogEveryNTimesteps(10)], None, "named")
    assert scalars("logs/named_1")["mine"] == {10: 10, 20: 20}
    model = ours()
    model.set_logger(configure("own", ["csv"]))
    model.learn(60, log_interval=1)
    assert "rollout/ep_rew_mean" in Path("own/progress.csv").read_text()


def test_an_agent_and_the_command_log_under_the_same_keys():
    agent = rlkit.Agent("FrozenLake-v1", "q-learning", seed=0, backend="eager")
    agent.learn(250, callback=rlkit.TensorBoard("agent", every=100))
    logged = scalars("agent")
    assert logged["rollout/exploration_rate"] == pytest.approx({100: 0.1, 200: 0.1, 250: 0.1})
    assert logged["rollout/ep_rew_mean"][250] == pytest.approx(np.mean(agent.recent_returns))
    words = "train FrozenLake-v1 --preset q-learning --steps 200 --eval-every 150 --backend eager --out run"
    assert main([*words.split(), "--tensorboard"]) == 0
    assert scalars("run/tensorboard").keys() == {*logged, "eval/mean_reward", "eval/mean_ep_length"}
    assert {"train/loss", "train/learning_rate", "time/fps", "rollout/ep_len_mean"} < logged.keys()


def test_the_face_adds_under_a_tenth_to_a_plain_agents_calls_unless_a_callback_needs_each_step():
    """The untimed side of benchmarks/sb3_face.py: the compiled steps are the same, and Python differs."""

    def calls(model, **arguments):
        model.learn(0)
        with cProfile.Profile() as profile:
            model.learn(4000, **arguments)
        assert model.num_timesteps >= 4000
        return sum(entry.callcount for entry in profile.getstats())

    plain = calls(plain_agent(4000))
    for callback in (None, callbacks.CheckpointCallback(10**6, ".")):
        assert calls(DQN("MlpPolicy", "CartPole-v1", seed=0), callback=callback) < 1.1 * plain


def test_the_face_works_without_stable_baselines3():
    theirs().save("theirs")
    script = """
import sys
sys.modules["stable_baselines3"] = None
from rlkit.sb3 import DQN

model = DQN.load("theirs", "CartPole-v1", backend="eager", verbose=1).learn(20, lambda *_: True)
model.save("ours")
env = model.get_env()
obs, ended = env.reset(), 0
for _ in range(100):
    obs, rewards, dones, infos = env.step(model.predict(obs)[0])
    ended += dones[0] and "terminal_observation" in infos[0]
print("ended", ended > 0, DQN.load("ours", env, backend="eager").num_timesteps)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.endswith("ended True 20\n"), result.stderr
