"""Calling Stable-Baselines3's callbacks from the agent's loop, with the `locals` that they expect."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Callback, EpisodeRecord
from rlkit.core.errors import SpecError
from rlkit.sb3.reporting import Reporter
from rlkit.sb3.timed_agent import TimedAgent

_STOCK = "stable_baselines3.common.callbacks"
_PERIODS = {"CheckpointCallback": "save_freq", "EvalCallback": "eval_freq"}
_BLIND_TO_LOCALS = ("StopTrainingOnRewardThreshold", "StopTrainingOnNoModelImprovement", "CheckpointCallback")


def _stock_name(callback: Any) -> str | None:
    return type(callback).__name__ if type(callback).__module__ == _STOCK else None


class _Function:
    """A function of `(locals, globals)` behind a `BaseCallback`'s methods."""

    def __init__(self, function: Callable[[dict[str, Any], dict[str, Any]], Any]) -> None:
        self._function, self._locals = function, dict[str, Any]()
        self.update_locals = self._locals.update

    def on_training_start(self, local_names: dict[str, Any], global_names: dict[str, Any]) -> None:
        self._locals.update(local_names)

    def on_step(self) -> Any:
        return self._function(self._locals, {})

    def _pass(self, *_: Any) -> None:
        pass

    init_callback = on_rollout_start = on_rollout_end = on_training_end = _pass


def sort_callbacks(given: Any) -> tuple[list[Callback], Any]:
    """rlkit's callbacks, and the rest as one `BaseCallback`, or None."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    ours = [item for item in items if isinstance(item, Callback)]
    rest = [item for item in items if not isinstance(item, Callback)]
    if not rest:
        return ours, None
    if all(hasattr(item, "init_callback") and not isinstance(item, type) for item in rest):
        from stable_baselines3.common.callbacks import CallbackList

        return ours, rest[0] if rest[0] is given else CallbackList(rest)
    if len(rest) > 1 or isinstance(rest[0], type) or not callable(rest[0]):
        raise SpecError(
            "callback takes BaseCallback and rlkit.Callback objects, or one function of (locals, globals), "
            f"not {given!r}"
        )
    return ours, _Function(rest[0])


def needs_their_logger(callback: Any) -> bool:
    return callback is not None and not isinstance(callback, _Function)


def _members(callback: Any) -> Iterator[Any]:
    """A callback, and those that it calls at every step."""
    yield callback
    if _stock_name(callback) == "CallbackList":
        for member in callback.callbacks:
            yield from _members(member)


def _period(callback: Any) -> int:
    """A number of calls, of which only every last one can do more than count. Zero if none can."""
    name = _stock_name(callback)
    if name == "CallbackList":
        return 0
    children = filter(None, (getattr(callback, key, None) for key in ("callback", "callback_on_new_best")))
    if name not in _PERIODS or any(_stock_name(child) not in _BLIND_TO_LOCALS for child in children):
        return 1
    period = getattr(callback, _PERIODS[name])
    return math.gcd(int(period), callback.n_calls) if period == int(period) else 1


def ends_rollout(timed: TimedAgent) -> bool:
    """Whether the step just made was the last before a round of updates."""
    agent, (frequency, unit) = timed.agent, timed.settings.train_freq
    if unit == "step":
        return agent.num_timesteps % (frequency * agent.n_envs) == 0
    return agent.num_episodes % frequency == 0 and bool(timed.envs.first.any())


class FinishRollout(Callback):
    """Where rollouts are counted in episodes, goes on from step `end` until the one in progress is whole."""

    def __init__(self, timed: TimedAgent, end: int) -> None:
        self._timed, self.every = timed, end

    def on_step(self, agent: Agent) -> None:
        if self._timed.loop.goal[0] > 0 and not ends_rollout(self._timed):
            frequency = self._timed.settings.train_freq.frequency
            self._timed.loop.goal = (math.inf, (agent.num_episodes // frequency + 1) * frequency)


class FinishUpdates(Callback):
    """On a GPU, the updates that a step earns are launched with the next one. This runs the last step's."""

    def on_end(self, agent: Agent, failed: bool) -> None:
        if not failed:
            agent.training.trainer.finish_updates()


class Bridge(Callback):
    """Stock callbacks that act at fixed intervals are woken only then, and cost nothing between."""

    def __init__(self, callback: Any, timed: TimedAgent, reporter: Reporter, names: dict[str, Any]) -> None:
        """`names` are the arguments of `learn`, and the model as `self`."""
        self._callback, self._timed, self._reporter = callback, timed, reporter
        agent, settings = timed.agent, timed.settings
        self._envs, self._called_at = timed.envs, agent.num_timesteps
        self._members = list(_members(callback))
        period = math.gcd(*map(_period, self._members))
        self._reads_locals = period == 1
        # Periods count from now, while the agent wakes a callback at multiples of its own clock.
        self._stride = period * agent.n_envs
        self.every = math.gcd(self._stride, agent.num_timesteps) if period else None
        self._names = {
            **names,
            "callback": callback,
            "action_noise": None,
            "total_timesteps": timed.line.total_timesteps,
            "train_freq": settings.train_freq,
            "learning_starts": settings.learning_starts,
        }
        self._reports: list[dict[str, Any]] = []
        self._rollout_steps = self._rollout_episodes = 0

    def on_start(self, agent: Agent) -> None:
        model = self._names["self"]
        self._names["env"] = model.get_env()
        self._callback.init_callback(model)
        self._callback.on_training_start({**self._names, "replay_buffer": model.replay_buffer}, {})
        if not self._reads_locals and not model.logger.output_formats:
            self._reporter.interval = None  # Nobody would see the logs.
        if agent.num_timesteps < self._timed.loop.goal[0]:
            self._callback.on_rollout_start()

    def on_episode(self, agent: Agent, episode: EpisodeRecord) -> None:
        if self._reads_locals:
            self._reports.append(self._reporter.statistics.episodes[-1])

    def _count_skipped_calls(self, until: int) -> None:
        if skipped := (until - self._called_at) // self._envs.n_envs:
            for member in self._members:
                member.n_calls += skipped
                member.num_timesteps = self._timed.num_timesteps

    def on_step(self, agent: Agent) -> bool:
        callback, now = self._callback, agent.num_timesteps
        if (now - self._called_at) % self._stride:
            return True
        self._count_skipped_calls(now - self._envs.n_envs)
        self._called_at = now
        self._reporter.record_training(self._timed)
        if self._reads_locals:
            callback.update_locals(self._locals())
        if not callback.on_step():
            return False
        if ends_rollout(self._timed):
            callback.on_rollout_end()
            self._rollout_steps = self._rollout_episodes = 0
            if now < self._timed.loop.goal[0] and agent.num_episodes < self._timed.loop.goal[1]:
                callback.on_rollout_start()
        return True

    def _locals(self) -> dict[str, Any]:
        envs, shown = self._envs, self._timed.policy.inputs.shown
        dones, truncated = envs.terminated | envs.truncated, envs.truncated.tolist()
        infos = [
            {**info, "TimeLimit.truncated": cut} for info, cut in zip(envs.infos, truncated, strict=True)
        ]
        ended = dones.nonzero()[0].tolist()
        for row in ended:
            final = shown({name: leaf[row : row + 1] for name, leaf in envs.next_obs.items()})
            infos[row]["terminal_observation"] = (
                {name: leaf[0] for name, leaf in final.items()} if isinstance(final, dict) else final[0]
            )
        if len(self._reports) == len(ended):  # Fewer where a monitor counts lives, and it reports for itself.
            for row, report in zip(ended, self._reports, strict=True):
                infos[row].setdefault("episode", report)
        self._reports.clear()
        actions, episodes = envs.spaces.decode(envs.action, True), self._rollout_episodes
        self._rollout_steps += 1
        self._rollout_episodes += len(ended)
        assert self._timed.source is not None
        self._timed.source.show_step(envs.reward, dones, infos)
        return {
            "actions": actions,
            "buffer_actions": actions,
            "new_obs": shown(envs.obs),
            "rewards": envs.reward.copy(),
            "dones": dones,
            "done": dones[-1],
            "infos": infos,
            "num_collected_steps": self._rollout_steps,
            "num_collected_episodes": episodes,
        }

    def on_end(self, agent: Agent, failed: bool) -> None:
        if not failed:
            self._count_skipped_calls(agent.num_timesteps)
            self._callback.on_training_end()
