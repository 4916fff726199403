"""The agent that users hold."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from torch import nn

from rlkit.agent import copies
from rlkit.agent.callbacks import CallbackLike, Dispatcher, as_callbacks
from rlkit.agent.interrupts import deferring_interrupt
from rlkit.agent.spec import SpecLike, resolve_spec
from rlkit.agent.training import Training
from rlkit.checkpoint.contents import Contents, blaming, read_checkpoint, versions_for, write_checkpoint
from rlkit.core.arguments import require_count, require_path, resolve_seed
from rlkit.core.clock import Clock
from rlkit.core.errors import CheckpointError, EnvError, SpecError
from rlkit.engine import Actor, AgentSpec, Predictor, Stats, build_actor, choose_backend
from rlkit.envs import Recipe, Spaces, open_envs
from rlkit.envs.opening import innermost, require_size
from rlkit.envs.recipe import Wrapper, choose_env
from rlkit.envs.spaces.actions import EMPTY_MASK
from rlkit.specs.spec import parts_of

log = logging.getLogger("rlkit")
Path = str | os.PathLike[str]


class Agent:
    """A value-based agent for an env with discrete actions.

    Args:
        env: An id, an env, a function that makes one, or a vector env.
        spec: An `AgentSpec`, a preset's name or a spec file.
        seed: Fixes everything random in the agent and its envs. By default a fresh one, kept in `seed`.
        n_envs: How many copies of an id or a function to step together.
        env_kwargs: Arguments for the id's env, or for the function.
        wrappers: Applied to each copy, innermost first: classes, functions, or their names as `module:name`.
        env_workers: Processes that step the copies, for an env that is slow. `n_envs` defaults to this.
        device: `auto` takes a GPU where there is one and the network is large enough to gain from it.
        backend: `numba`, `cuda-graph` or `eager`. `auto` compiles what it can; naming one makes that a must.
        encoder: A module from observations to features `[B, F]`, in place of the network's own. It is copied.
    """

    def __init__(
        self,
        env: Any,
        spec: SpecLike = "default",
        *,
        seed: int | None = None,
        n_envs: int | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Iterable[Wrapper] | None = None,
        env_workers: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        encoder: nn.Module | None = None,
    ) -> None:
        spec, seed, env = resolve_spec(spec), resolve_seed(seed), choose_env(None, env, env_kwargs, wrappers)
        envs = open_envs(
            env, n_envs=n_envs, seed=seed, workers=env_workers, bounded=spec.network.needs_true_bounds
        )
        with ExitStack() as on_failure:
            on_failure.callback(envs.close)
            actor = build_actor(spec, envs.spaces.layout, seed, Clock(), device, backend, encoder)
            self._assemble(actor, envs.spaces, envs.n_envs, backend)
            self.training.attach(envs, env if isinstance(env, Recipe) else None)
            on_failure.pop_all()

    @classmethod
    def from_spaces(
        cls,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        spec: SpecLike = "default",
        *,
        seed: int | None = None,
        n_envs: int = 1,
        stack_axis: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        encoder: nn.Module | None = None,
    ) -> Self:
        """An agent with no env, for a loop of your own: call `act` and `observe` in turn.

        Args:
            observation_space: That of one env, like `action_space`.
            n_envs: The rows of each batch that `act` and `observe` are given.
            stack_axis: The axis along which images stack frames, so that the replay keeps each one once.
        """
        for name, space in (("observation_space", observation_space), ("action_space", action_space)):
            if not isinstance(space, gymnasium.Space):
                raise EnvError(f"{name} must be one of gymnasium.spaces, not {space!r}")
        spec, count = resolve_spec(spec), require_size("n_envs", n_envs) or 1
        axis = None if stack_axis is None else require_count("stack_axis", stack_axis, least=-4)
        spaces = Spaces(
            observation_space, action_space, stack_axis=axis, bounded=spec.network.needs_true_bounds
        )
        actor = build_actor(spec, spaces.layout, resolve_seed(seed), Clock(), device, backend, encoder)
        return cls.around(actor, spaces, count, backend)

    @classmethod
    def around(cls, actor: Actor, spaces: Spaces, n_envs: int, backend: str) -> Self:
        """An agent that predicts at once, and learns when it has a source of steps."""
        agent = cls.__new__(cls)
        agent._assemble(actor, spaces, n_envs, backend)
        return agent

    def _assemble(self, actor: Actor, spaces: Spaces, n_envs: int, backend: str) -> None:
        self.actor, facts = actor, actor.context
        self.seed, self.device = facts.seed, facts.device
        self.encoder, self.clock = facts.encoder, facts.clock
        self.predictor = Predictor(self.actor, compiles=choose_backend(backend, self.device) != "eager")
        self.training = Training(self.actor, spaces, n_envs, backend)
        self._backend = backend
        self._learning_thread: int | None = None

    @property
    def spaces(self) -> Spaces:
        return self.training.spaces

    @property
    def n_envs(self) -> int:
        return self.training.n_envs

    @property
    def spec(self) -> AgentSpec:
        """It cannot be assigned: the agent's parts are built from it."""
        return self.actor.spec

    @property
    def num_timesteps(self) -> int:
        """Environment steps so far, over all envs."""
        return self.clock.steps

    @property
    def num_episodes(self) -> int:
        return self.clock.episodes

    @property
    def backend(self) -> str:
        """What runs the training steps: `eager`, `numba` or `cuda-graph`."""
        loop = self.training.loop
        return loop.trainer.backend if loop else choose_backend(self._backend, self.device)

    @property
    def network(self) -> nn.Module:
        """The network that predicts. It may be changed as in torch, between calls or in a callback."""
        return self.actor.lend_network()

    @property
    def epsilon(self) -> float:
        """The exploration level now."""
        return self.actor.exploration_level()

    @property
    def recent_returns(self) -> list[float]:
        """Of the latest 100 training episodes."""
        return list(self.training.loop.recent_returns) if self.training.loop else []

    @property
    def stats(self) -> Stats:
        """How training is going. A loaded agent has them again once it has an env."""
        return self.training.trainer.stats() if self.training.loop else Stats()

    def learn(
        self,
        total_timesteps: int | None = None,
        *,
        episodes: int | None = None,
        callback: CallbackLike | Iterable[CallbackLike] | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """Train for this many more steps or episodes; with both, until the first is reached.

        Splitting a run over several calls, or over a `save` and a `load`, does not change it.
        """
        if total_timesteps is None and episodes is None:
            raise SpecError("learn needs total_timesteps or episodes")
        steps = None if total_timesteps is None else require_count("total_timesteps", total_timesteps)
        episodes = None if episodes is None else require_count("episodes", episodes)
        self._require_idle("learn")
        callbacks = as_callbacks(callback)
        if progress_bar:
            from rlkit.agent.progress import ProgressBar  # Only a bar needs rich.

            callbacks = [*callbacks, ProgressBar()]
        loop, envs = self.training.turn_to_envs()
        loop.aim(steps, episodes)
        if steps and not self.num_timesteps:
            self._point_out_futility(steps)
        with deferring_interrupt(self.stop), ExitStack() as ending:
            self._learning_thread = threading.get_ident()
            ending.callback(setattr, self, "_learning_thread", None)
            for watcher in callbacks:
                watcher.on_start(self)
                ending.push(partial(_end, watcher, self))
            ending.callback(envs.leave)
            loop.run(envs, Dispatcher(self, callbacks))
        return self

    def _require_idle(self, method: str) -> None:
        if self._learning_thread is not None:
            raise SpecError(f"this agent is already learning: call {method} after learn has returned")

    def _point_out_futility(self, steps: int) -> None:
        for part in parts_of(self.spec):
            for reason in part.advise(self.spec, steps):
                log.warning("This run of %s steps is too short to learn: %s.", f"{steps:,}", reason)

    def stop(self) -> None:
        """End `learn` after the step in progress. Safe in a callback, a signal handler or another thread."""
        if self.training.loop:
            self.training.loop.stop()

    def trains_on(self, env: Any) -> bool:
        """Whether `env` is the very object that the agent steps when it learns."""
        return self.training.envs is not None and innermost(env) is innermost(self.training.envs.source)

    def act(self, observation: Any, action_masks: Any = None, *, episode_start: Any = None) -> Any:
        """The action to take next in a loop of your own, exploring as in training. `observe` must follow.

        With several envs, every argument and the result have a row for each.

        Args:
            observation: If it is not the last `next_observation`, a new episode starts.
            action_masks: The legal actions. If the first call gives them, every call must.
            episode_start: True starts a new episode in any case, and drops a step that was never observed.
        """
        if self._learning_thread is not None:
            self._require_idle("act")
        return self.training.act(observation, action_masks, episode_start)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        *,
        next_action_masks: Any = None,
        live: Any = None,
    ) -> None:
        """Store the step that followed `act`, and run the updates that are due.

        Args:
            action: The one that was taken, which need not be the one that `act` proposed.
            next_observation: At an episode's end, its last observation, and not the next episode's first.
            next_action_masks: The legal actions there. A termination needs none.
            live: False for each env that spent the step on a reset, as Gymnasium's vector envs do.
        """
        step = action, reward, terminated, truncated
        self.training.observe(observation, step, next_observation, next_action_masks, live)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """The action for one observation, or an array of them for a batch; and None, as no policy has memory.

        Unless `deterministic`, it explores as in training. `action_masks` marks the legal actions; an agent
        that learned with masks needs them.
        """
        spaces = self.training.spaces
        leaves, mask, batched = spaces.encode(observation, action_masks)
        if mask is None and spaces.layout.masked:
            raise EnvError(
                "this agent learned with action masks, and knows nothing of illegal actions. Pass "
                "action_masks=, or score it with rlkit.evaluate, which reads the env's"
            )
        if mask is not None and not mask.any(axis=1).all():
            raise EnvError(EMPTY_MASK)
        return spaces.decode(self.predictor.actions(leaves, mask, deterministic), batched), None

    def q_values(self, observation: Any) -> np.ndarray:
        """`[A]` for one observation and `[B, A]` for a batch, illegal actions included."""
        leaves, _, batched = self.spaces.encode(observation)
        q = self.predictor.q_values(leaves)
        return q if batched else q[0]

    def save(self, path: Path, *, weights_only: bool = False) -> None:
        """Write one file, atomically. It resumes exactly; with `weights_only` it is small, for sharing."""
        write_checkpoint(require_path("path", path), self.contents(weights_only))

    def contents(self, weights_only: bool) -> Contents:
        """What `save` writes. Its tensors are the agent's own, not copies."""
        if self._learning_thread not in (None, threading.get_ident()):
            raise CheckpointError(
                "another thread is training this agent. Save from a callback, or after stop"
            )
        model = self.actor.state_dict()  # First, since it takes in a user's edits.
        training, source = (None, None) if weights_only else self.training.state()
        return Contents(
            versions=versions_for(self.spec),
            spec=self.spec.model_dump(mode="json"),
            spaces=self.spaces.to_json(),
            env=self.training.recipe.to_json() if self.training.recipe else None,
            n_envs=self.n_envs,
            seed=self.seed,
            steps=self.clock.steps,
            episodes=self.clock.episodes,
            first_reward=self.clock.first_reward,
            own_encoder=self.encoder is not None,
            model=model,
            training=training,
            source=source,
            statistics=[] if source else self.training.statistics(),
        )

    @classmethod
    def load(
        cls,
        path: Path,
        env: Any = None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Iterable[Wrapper] | None = None,
        env_workers: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        encoder: nn.Module | None = None,
        network: nn.Module | None = None,
    ) -> Self:
        """Open a checkpoint. Nothing in it is run or imported.

        With no word of an env, that is made from its saved id, and the replay read, only if the agent learns
        on. The saved id keeps its saved arguments and wrappers, unless others are given.

        If layers were added to the saved agent's network, or replaced, `network` is one with those changes.
        """
        path = require_path("path", path)
        saved = read_checkpoint(path)
        with blaming(path):
            if saved.own_encoder and encoder is None:
                raise CheckpointError(
                    "it was trained with an encoder of your own. Pass one like it as `encoder=`"
                )
            spec, clock = (
                AgentSpec.model_validate(saved.spec),
                Clock(saved.steps, saved.episodes, saved.first_reward),
            )
            spaces = Spaces.from_json(saved.spaces, spec.network.needs_true_bounds)
            actor = build_actor(spec, spaces.layout, saved.seed, clock, device, backend, encoder)
            actor.load_state_dict(saved.model, network)
            agent = cls.around(actor, spaces, saved.n_envs, backend)
            agent.training.expect(path, saved)
        if any(given is not None for given in (env, env_kwargs, wrappers, env_workers)):
            agent.training.open(choose_env(agent.training.recipe, env, env_kwargs, wrappers), env_workers)
        return agent

    def snapshot(self, device: str | None = None) -> Self:
        """A separate agent with this one's weights as they are now, and none of its replay."""
        clock, backend = replace(self.clock), "auto" if device else self._backend
        layout = self.spaces.layout
        actor = build_actor(self.spec, layout, self.seed, clock, device or self.device, backend, self.encoder)
        actor.load_state_dict(self.actor.state_dict(), self._edited_network())
        twin = self.around(actor, self.spaces, self.n_envs, backend)
        twin.training.recipe = self.training.recipe
        twin.training.inherited_statistics = self.training.statistics()
        return twin

    def _edited_network(self) -> nn.Module | None:
        """The network, if it may hold code that the spec and the encoder do not."""
        return self.actor.network if self.actor.networks.edits().keys() - {"frozen"} else None

    def __reduce__(self) -> tuple[Any, ...]:
        return copies.from_bytes, (*self._for_a_copy(), copies.if_picklable(self.training.recipe))

    def __deepcopy__(self, _: Any) -> Self:
        """Unlike a pickle, a copy can keep any function that makes the env."""
        return copies.from_bytes(*self._for_a_copy(), self.training.recipe)

    def _for_a_copy(self) -> tuple[Callable[..., Self], bytes, dict[str, Any]]:
        saved = copies.saved_bytes(self.save)
        modules = {"encoder": self.encoder, "network": self._edited_network()}
        return self.load, saved, {"device": self.device, "backend": self._backend, **modules}

    def close(self) -> None:
        """Close the envs that the agent made, and free its part of a GPU. It can still be saved."""
        if self.training.loop:
            self.training.trainer.release()
        if self.training.envs:
            self.training.envs.close()

    def __repr__(self) -> str:
        spec, env = self.spec, self.training.recipe or "its env"
        parts = f"{spec.network.kind} network, {spec.target.kind} target, {spec.learner.kind} learner"
        return f"<Agent for {env}: {parts}; {self.num_timesteps:,} steps; {self.backend}>"


def _end(callback: Any, agent: Agent, error_type: type[BaseException] | None, *_: Any) -> None:
    callback.on_end(agent, error_type is not None)
