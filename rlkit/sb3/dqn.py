"""The face: Stable-Baselines3's `DQN` interface, over an `Agent`."""

import inspect
import io
import logging
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from typing import Any, BinaryIO, Self

import gymnasium
import torch
from torch import nn

from rlkit.agent.agent import Agent
from rlkit.checkpoint.contents import blaming
from rlkit.core.arguments import require_count
from rlkit.core.errors import CheckpointError, EnvError, SpecError
from rlkit.envs import Spaces
from rlkit.sb3 import files, unsupported
from rlkit.sb3.callbacks import Bridge, FinishRollout, FinishUpdates, needs_their_logger, sort_callbacks
from rlkit.sb3.files import PathOrFile
from rlkit.sb3.moments import to_torch
from rlkit.sb3.policy import Policy, QNetwork, their_policy_class
from rlkit.sb3.replay import Replay, ReplayView
from rlkit.sb3.reporting import Reporter
from rlkit.sb3.saved import Notes, Saved, write_model
from rlkit.sb3.settings import Settings
from rlkit.sb3.timed_agent import PARAMETER_NAMES, TimedAgent, Timeline
from rlkit.sb3.vec_env import Source


class DQN:
    """Stable-Baselines3's DQN, with the same arguments, defaults and meanings, and some more.

    Each argument can be read back as an attribute. `agent` is the `rlkit.Agent` that does the work.

    Args:
        target: The target rule, such as `"double"`.
        head: The network's head, such as `"dueling"`.
        buffer: The kind of replay, such as `"rainbow.prioritized"`. Its capacity is `buffer_size`.
        value: The value model, such as `"rainbow.c51"`.
        layer: The kind of fully connected layer, such as `"rainbow.noisy"`.
        backend: As for `rlkit.Agent`.
    """

    def __init__(
        self,
        policy: str | type,
        env: Any,
        learning_rate: float | Callable[[float], float] = 1e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 32,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 10_000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | os.PathLike[str] | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: str | torch.device = "auto",
        *,
        target: Any = "vanilla",
        head: Any = "plain",
        buffer: Any = "uniform",
        value: Any = "scalar",
        layer: Any = "dense",
        backend: str = "auto",
        **unknown: Any,
    ) -> None:
        given = locals()
        unsupported.refuse_arguments(unknown)
        settings, source = Settings.of({name: given[name] for name in Settings.model_fields}), Source(env)
        self._begin(
            TimedAgent(settings, Spaces(source.view, source.env.action_space), Timeline(), device, source)
        )
        if settings.verbose >= 1:
            print(f"Using {self.device} device")

    def _begin(self, timed: TimedAgent, guesses: Mapping[str, str] | None = None) -> None:
        self._timed, self._guesses, self._is_learning = timed, dict(guesses or {}), False
        self._reporter = Reporter(timed.settings.stats_window_size)

    def __init_subclass__(cls) -> None:
        unsupported.refuse_overrides(cls)

    def __getattr__(self, name: str) -> Any:
        if name == "policy_kwargs":
            return self._timed.settings.policy_kwargs.given()
        if name in Settings.model_fields:
            return getattr(self._timed.settings, name)
        raise unsupported.missing_attribute(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("verbose", "tensorboard_log"):
            self._timed.settings = Settings.of({**dict(self._timed.settings), name: value})
            return
        own = vars(DQN).get(name)
        unsupported.refuse_assignment(name, isinstance(own, property) and own.fset is None)
        super().__setattr__(name, value)

    @property
    def agent(self) -> Agent:
        return self._timed.agent

    @property
    def policy(self) -> Policy:
        return self._timed.lend_policy()

    @property
    def policy_class(self) -> Any:
        """Stable-Baselines3's own, whose `load` opens what `policy.save` wrote."""
        return their_policy_class(self._timed.settings.policy)

    @property
    def q_net(self) -> QNetwork:
        return self.policy.q_net

    @property
    def q_net_target(self) -> QNetwork:
        return self.policy.q_net_target

    @property
    def observation_space(self) -> gymnasium.Space:
        return self._timed.view.observation_space

    @property
    def action_space(self) -> gymnasium.Space:
        return self._timed.view.action_space

    @property
    def device(self) -> torch.device:
        return self.agent.device

    @property
    def n_envs(self) -> int:
        return self.agent.n_envs

    @property
    def num_timesteps(self) -> int:
        return self._timed.num_timesteps

    @num_timesteps.setter
    def num_timesteps(self, count: int) -> None:
        self._require_idle("setting num_timesteps")
        self._timed.num_timesteps = require_count("num_timesteps", count)

    @property
    def _total_timesteps(self) -> int:
        return self._timed.line.total_timesteps

    @property
    def _current_progress_remaining(self) -> float:
        return 1 - self.num_timesteps / self._total_timesteps if self._total_timesteps else 1.0

    @property
    def _episode_num(self) -> int:
        return self._timed.num_episodes

    @property
    def _n_updates(self) -> int:
        return self._timed.num_updates

    @property
    def exploration_rate(self) -> float:
        """The chance of a random action in `predict`. Set between runs, it holds until the next `learn`."""
        return self._timed.exploration_rate

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        self._require_idle("setting exploration_rate")
        if not 0 <= rate <= 1:
            raise SpecError(f"exploration_rate is a probability, from 0 to 1, not {rate!r}")
        self._timed.hold_exploration(float(rate))

    @property
    def lr_schedule(self) -> Callable[[float], float]:
        """From the share of the run that remains to the learning rate."""
        rate = self._timed.settings.learning_rate
        return rate if callable(rate) else lambda _: rate

    @property
    def ep_info_buffer(self) -> deque[dict[str, Any]]:
        return self._reporter.statistics.episodes

    @property
    def ep_success_buffer(self) -> deque[Any]:
        return self._reporter.successes

    @property
    def replay_buffer(self) -> ReplayView:
        return ReplayView(lambda: self._timed.replay, max(self.buffer_size // self.n_envs, 1))

    @property
    def logger(self) -> Any:
        return self._reporter.logger

    def set_logger(self, logger: Any) -> None:
        """Use one of Stable-Baselines3's loggers, in place of `verbose` and `tensorboard_log`."""
        self._reporter.logger, self._reporter.keeps_logger = logger, True

    _logger = property(logger.fget, set_logger)  # type: ignore[attr-defined]

    def dump_logs(self) -> None:
        self._reporter.dump(self._timed)

    def get_env(self) -> Any:
        """The env as a VecEnv, or None."""
        return self._timed.source and self._timed.source.lend()

    env = property(get_env)

    def get_vec_normalize_env(self) -> Any:
        return self._timed.source and self._timed.source.normalizer

    _vec_normalize_env = property(get_vec_normalize_env)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Go on in another env with the same spaces, keeping the weights, the optimiser and the replay."""
        unsupported.require_reset(force_reset)
        self._rebuild(self._timed.settings, Source(env), self._timed.replay)

    def _require_idle(self, what: str) -> None:
        if self._is_learning:
            raise SpecError(
                f"{what} is not supported within learn. Stop, and go on with reset_num_timesteps=False"
            )

    def _rebuild(self, settings: Settings, source: Source | None, replay: Replay | None) -> None:
        self._require_idle("changing the env or the replay")
        old = self._timed
        parameters, network = old.parameters(), old.agent.actor.network
        new = TimedAgent(
            settings, old.view, old.now(), self.device, source, old.agent.spaces, self.n_envs, network
        )
        new.take_parameters(parameters)
        new.take_replay(replay if replay and replay.size() else None)
        self._timed = new

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = 4,
        tb_log_name: str = "DQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps` more steps, and to the end of the rollout that passes them.

        With `reset_num_timesteps`, the count of steps, the schedules and the random start begin again.
        """
        names, timed, reporter = dict(locals()), self._timed, self._reporter
        self._require_idle("another learn")
        unsupported.refuse_to_learn_without_overrides(self, DQN)
        if timed.source is None:
            raise EnvError("the model has no env to learn in. Pass one to DQN.load or to set_env")
        total = require_count("total_timesteps", total_timesteps)
        interval = None if log_interval is None else require_count("log_interval", log_interval, least=1)
        watchers, theirs = sort_callbacks(callback)
        while self._guesses:
            logging.getLogger("rlkit").warning("Loading changed %s: %s.", *self._guesses.popitem())
        steps = timed.aim(total, reset_num_timesteps)
        self._is_learning = True
        try:
            reporter.prepare(timed, interval, tb_log_name, reset_num_timesteps, needs_their_logger(theirs))
            if theirs is not None:
                watchers.insert(0, Bridge(theirs, timed, reporter, names))
            if steps and timed.settings.train_freq.unit == "episode":
                watchers.insert(0, FinishRollout(timed, self.agent.num_timesteps + steps))
            watchers.append(FinishUpdates())  # The last to start ends first, so all see the final weights.
            self.agent.learn(steps, callback=[reporter, *watchers], progress_bar=progress_bar)
        finally:
            self._is_learning = False
            timed.hold_exploration(timed.exploration_rate)
        return self

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """The action for an observation or a batch, and `state`. Unless `deterministic`, it explores."""
        if episode_start is not None and self._is_learning:
            self._timed.envs.watch()  # A callback's `evaluate_policy` may be playing on the training env.
        return self._timed.policy.act(observation, deterministic), state

    def get_parameters(self) -> dict[str, dict[str, Any]]:
        """The `state_dict` of the policy and of its optimiser, as Stable-Baselines3 would give them."""
        parameters, options = self._timed.parameters(), self._timed.settings.policy_kwargs
        q_net, rate = self._timed.policy.q_net, self.lr_schedule(max(self._current_progress_remaining, 0))
        state = to_torch(
            parameters["policy.optimizer"], q_net, options.torch_optimizer(q_net, rate), self._n_updates
        )
        return {**parameters, "policy.optimizer": state}

    def set_parameters(
        self,
        load_path_or_dict: PathOrFile | Mapping[str, Any],
        exact_match: bool = True,
        device: Any = "auto",
    ) -> None:
        """From a saved model, or `get_parameters`, of either library. They go to the model's device."""
        if not isinstance(load_path_or_dict, Mapping):
            with files.reading(load_path_or_dict, ".zip") as path:
                load_path_or_dict = files.read_saved(path).parameters
        elif exact_match and (
            missing := [name for name in PARAMETER_NAMES if not load_path_or_dict.get(name)]
        ):
            raise CheckpointError(f"the parameters lack {min(missing)!r}. Add it, or pass exact_match=False")
        self._timed.take_parameters(load_path_or_dict, exact_match)

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Write all but the env and the replay, as a checkpoint that `rlkit.Agent.load` also opens."""
        unsupported.refuse_selection(exclude, include)
        notes = Notes.of(
            self.ep_info_buffer, self.ep_success_buffer, _own_attributes(vars(self), exclude or ())
        )
        with files.writing(path, ".zip") as target:
            write_model(target, self._timed, self._guesses, notes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a `save` and a `load`, with the replay, the env and the arguments."""
        self.save(model := io.BytesIO())
        replay, source = None, self._timed.source
        if self.replay_buffer.size():
            self.save_replay_buffer(replay := io.BytesIO())
        arguments = {**dict(self._timed.settings), "policy_kwargs": self.policy_kwargs, "device": self.device}
        if self.agent.actor.networks.edits():
            arguments["network"] = self.agent.actor.network
        own = _own_attributes(vars(self))
        return self._from_files, (model, replay, source and source.env, arguments), own

    @classmethod
    def _from_files(
        cls, saved: BinaryIO, replay: BinaryIO | None, env: Any, arguments: dict[str, Any]
    ) -> Self:
        model = cls.load(saved, env, **arguments)
        if replay is not None:
            model.load_replay_buffer(replay)
        return model

    def save_replay_buffer(self, path: PathOrFile) -> None:
        if (replay := self._timed.replay) is None:
            raise EnvError("the model has no replay to save until it has an env. Call set_env")
        with files.writing(path, ".pkl") as target:
            files.write_replay(target, replay)

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Replace the replay, and `buffer_size` with it. Its last episode is always cut off."""
        self._require_idle("load_replay_buffer")
        timed = self._timed
        with files.reading(path, ".pkl") as source:
            replay = files.read_replay(source)
            with blaming(source):
                if replay.buffer_size == self.buffer_size:
                    timed.take_replay(replay)
                else:
                    settings = Settings.of({**dict(timed.settings), "buffer_size": replay.buffer_size})
                    self._rebuild(settings, timed.source, replay)

    @classmethod
    def load(
        cls,
        path: PathOrFile,
        env: Any = None,
        device: str | torch.device = "auto",
        custom_objects: Mapping[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Open a file of `save`, or a DQN archive of Stable-Baselines3. Nothing in it is unpickled.

        `custom_objects` and `kwargs` replace the saved arguments of the constructor. `network=` is as for
        `Agent.load`.
        """
        unsupported.require_reset(force_reset)
        if print_system_info:
            print(f"rlkit {version('rlkit-agents')}, torch {torch.__version__}, {platform.platform()}")
        changes = {**unsupported.effective_objects(custom_objects or {}), **kwargs}
        network, source = changes.pop("network", None), None if env is None else Source(env)
        model = cls.__new__(cls)
        with files.reading(path, ".zip") as file:
            saved = files.read_saved(file)
            attributes = _own_attributes(saved.notes.attributes)
            attributes.update({name: changes.pop(name) for name in attributes.keys() & changes.keys()})
            with blaming(file):
                timed = timed_agent_for(saved, changes, device, source, network=network)
        model._begin(timed, {name: guess for name, guess in saved.guesses.items() if name not in changes})
        model.ep_info_buffer.extend(map(dict, saved.notes.episodes))
        model.ep_success_buffer.extend(saved.notes.successes)
        vars(model).update(attributes)
        return model


def _own_attributes(attributes: Mapping[str, Any], exclude: Iterable[str] = ()) -> dict[str, Any]:
    """Those that a user has set. A file cannot replace any of the model's with them."""
    taken = {*dir(DQN), *Settings.model_fields, "_timed", "_guesses", "_is_learning", "_reporter", *exclude}
    return {name: value for name, value in attributes.items() if name not in taken}


def timed_agent_for(
    saved: Saved,
    changes: Mapping[str, Any],
    device: str | torch.device,
    source: Source | None = None,
    spaces: Spaces | None = None,
    network: nn.Module | None = None,
) -> TimedAgent:
    changes = dict(changes)
    view = Spaces(
        changes.pop("observation_space", saved.view.observation_space),
        changes.pop("action_space", saved.view.action_space),
    )
    unsupported.refuse_arguments(changes.keys() - Settings.model_fields.keys())
    parameters = inspect.signature(DQN.__init__).parameters
    defaults = {name: parameters[name].default for name in Settings.model_fields}
    policy_kwargs = {**saved.arguments["policy_kwargs"], **(changes.get("policy_kwargs") or {})}
    settings = Settings.of({**defaults, **saved.arguments, **changes, "policy_kwargs": policy_kwargs})
    timed = TimedAgent(
        settings,
        view,
        saved.timeline,
        device,
        source,
        spaces or saved.spaces,
        saved.n_envs,
        saved.attributes if network is None else network,
    )
    timed.take_parameters(saved.parameters)
    if source is None:
        timed.agent.training.recipe = saved.recipe
    return timed
