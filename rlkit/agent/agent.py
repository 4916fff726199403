"""The agent that users hold."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rlkit.agent.attachment import Attachment
from rlkit.agent.callbacks import CallbackLike, Dispatcher, as_callbacks
from rlkit.agent.interrupts import deferring_interrupt
from rlkit.agent.spec import AgentSpec, SpecLike, resolve_spec
from rlkit.checkpoint.contents import Contents, blaming, read_checkpoint, versions_for, write_checkpoint
from rlkit.core.arguments import require_count, require_path, resolve_seed
from rlkit.core.clock import Clock
from rlkit.core.errors import CheckpointError, SpecError
from rlkit.core.state import collect, restore
from rlkit.engine.actor import build_model
from rlkit.engine.devices import choose_backend
from rlkit.engine.loop import Loop
from rlkit.engine.predictor import Predictor
from rlkit.envs import Spaces, open_envs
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
        device: str | torch.device = "auto",
        backend: str = "auto",
        encoder: nn.Module | None = None,
    ) -> None:
        spec, seed = resolve_spec(spec), resolve_seed(seed)
        envs = open_envs(env, n_envs=n_envs, seed=seed)
        with ExitStack() as on_failure:
            on_failure.callback(envs.close)
            self._assemble(spec, envs.spaces, seed, Clock(), device, backend, encoder)
            self.attachment.attach(envs)
            on_failure.pop_all()

    @classmethod
    def for_spaces(
        cls,
        spaces: Spaces,
        spec: AgentSpec,
        seed: int,
        clock: Clock,
        device: str | torch.device = "auto",
        backend: str = "auto",
        encoder: nn.Module | None = None,
    ) -> Self:
        """A new agent with no env. It predicts at once, and learns once envs are attached."""
        agent = cls.__new__(cls)
        agent._assemble(spec, spaces, seed, clock, device, backend, encoder)
        return agent

    def _assemble(
        self,
        spec: AgentSpec,
        spaces: Spaces,
        seed: int,
        clock: Clock,
        device: str | torch.device,
        backend: str,
        encoder: nn.Module | None,
    ) -> None:
        """Build all that predicting needs."""
        self.model = build_model(spec, spaces.layout, seed, clock, device, backend, encoder)
        self.spaces, self.seed, self.device = spaces, seed, self.model.context.device
        self._clock, self._backend = clock, backend
        self.predictor = Predictor(self.model, compiles=choose_backend(backend, self.device) != "eager")
        self.attachment = Attachment(self.model, spaces, backend)
        self._learning_thread: int | None = None

    def default_env(self) -> str:
        """The agent's env id, if making it runs nothing that a stranger's checkpoint could have chosen."""
        return self.attachment.default_env()

    @property
    def env_id(self) -> str | None:
        """The id that makes the agent's env, if one does."""
        return self.attachment.env_id

    @property
    def n_envs(self) -> int:
        return self.attachment.n_envs

    @property
    def _loop(self) -> Loop | None:
        return self.attachment.loop

    @property
    def spec(self) -> AgentSpec:
        """It cannot be assigned: the agent's parts are built from it."""
        return self.model.spec

    @property
    def num_timesteps(self) -> int:
        """Environment steps so far, over all envs."""
        return self._clock.steps

    @property
    def num_episodes(self) -> int:
        return self._clock.episodes

    @property
    def backend(self) -> str:
        """What runs the training steps: `eager`, `numba` or `cuda-graph`."""
        return self._loop.training.backend if self._loop else choose_backend(self._backend, self.device)

    @property
    def network(self) -> nn.Module:
        """The network that predicts. Its `state_dict()` is always current, and its values may be changed."""
        return self.model.anchor.lend()

    @property
    def epsilon(self) -> float:
        """The exploration level now."""
        return self.model.exploration_level()

    @property
    def recent_returns(self) -> list[float]:
        """Of the latest 100 training episodes."""
        return list(self._loop.recent_returns) if self._loop else []

    @property
    def loop(self) -> Loop:
        """The training state. A loaded agent makes its env and reads its replay when this is first needed."""
        return self._loop or self.attachment.open(self.default_env())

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
        if self._learning_thread is not None:
            raise SpecError("this agent is already learning: call learn again after that call has returned")
        self.model.anchor.hold()
        self.model.anchor.require_same_training()
        callbacks, loop = as_callbacks(callback), self.loop
        if progress_bar:
            from rlkit.agent.progress import ProgressBar

            callbacks.append(ProgressBar())
        loop.aim(steps, episodes)
        if steps and not self.num_timesteps:
            self._point_out_futility(steps)
        with deferring_interrupt(self.stop), ExitStack() as ending:
            self._learning_thread = threading.get_ident()
            ending.callback(setattr, self, "_learning_thread", None)
            for watcher in callbacks:
                watcher.on_start(self)
                ending.push(partial(_end, watcher, self))
            self.model.anchor.hold()
            loop.training.prepare()
            loop.run(Dispatcher(self, callbacks))
        return self

    def _point_out_futility(self, steps: int) -> None:
        for part in parts_of(self.spec):
            for reason in part.advise(self.spec, steps):
                log.warning("This run of %s steps is too short to learn: %s.", f"{steps:,}", reason)

    def stop(self) -> None:
        """End `learn` after the step in progress. Safe in a callback, a signal handler or another thread."""
        if self._loop:
            self._loop.stop()

    def trains_on(self, env: Any) -> bool:
        """Whether `env` is the very object that the agent steps when it learns."""
        return (
            self._loop is not None
            and getattr(env, "unwrapped", env) is self._loop.training.envs.source.unwrapped
        )

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """The action for one observation, or an array of them for a batch; and None, as no policy has memory.

        Unless `deterministic`, it explores as in training. `action_masks` marks the legal actions.
        """
        leaves, mask, batched = self.spaces.encode(observation, action_masks)
        return self.spaces.decode(self.predictor(leaves, mask, deterministic)[1], batched), None

    def q_values(self, observation: Any) -> np.ndarray:
        """`[A]` for one observation and `[B, A]` for a batch, illegal actions included."""
        leaves, _, batched = self.spaces.encode(observation)
        q = self.predictor(leaves, None, True)[0]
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
        self.model.anchor.hold()
        return Contents(
            versions=versions_for(self.spec),
            spec=self.spec.model_dump(mode="json"),
            spaces=self.spaces.to_json(),
            env_id=self.env_id,
            n_envs=self.n_envs,
            seed=self.seed,
            steps=self._clock.steps,
            episodes=self._clock.episodes,
            own_encoder=self.model.context.encoder is not None,
            model=collect(self.model.context.ledger.state),
            training=None if weights_only else self.attachment.training_state(),
        )

    @classmethod
    def load(
        cls,
        path: Path,
        env: Any = None,
        *,
        device: str | torch.device = "auto",
        backend: str = "auto",
        encoder: nn.Module | None = None,
    ) -> Self:
        """Open a checkpoint. Nothing in it is run or imported.

        Without `env`, the env is made from its saved id, and the replay read, only if the agent learns on.
        """
        path = require_path("path", path)
        saved, agent = read_checkpoint(path), cls.__new__(cls)
        with blaming(path):
            if saved.own_encoder and encoder is None:
                raise CheckpointError(
                    "it was trained with an encoder of your own. Pass one like it as `encoder=`"
                )
            spec, spaces = AgentSpec.model_validate(saved.spec), Spaces.from_json(saved.spaces)
            agent._assemble(
                spec, spaces, saved.seed, Clock(saved.steps, saved.episodes), device, backend, encoder
            )
            restore(agent.model.context.ledger.state, saved.model)
        agent.attachment.expect(path, saved)
        if env is not None:
            agent.attachment.open(env)
        return agent

    def snapshot(self, device: str | None = None) -> Self:
        """A separate agent with this one's weights as they are now, and none of its replay."""
        self.model.anchor.hold()
        clock, encoder = Clock(self.num_timesteps, self.num_episodes), self.model.context.encoder
        backend = self._backend if device is None else "auto"
        twin = self.for_spaces(
            self.spaces, self.spec, self.seed, clock, device or self.device, backend, encoder
        )
        twin.model.network.load_state_dict(self.model.network.state_dict())
        twin.attachment.env_id, twin.attachment.n_envs = self.env_id, self.n_envs
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a `save` and a `load`. Compiled steps would stay bound to this agent."""
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := os.path.join(folder, "agent.rlkit"))
            with open(path, "rb") as file:
                return self._from_bytes, (file.read(), self.device, self._backend, self.model.context.encoder)

    @classmethod
    def _from_bytes(cls, saved: bytes, device: torch.device, backend: str, encoder: nn.Module | None) -> Self:
        with tempfile.NamedTemporaryFile() as file:
            file.write(saved)
            file.flush()
            return cls.load(file.name, device=device, backend=backend, encoder=encoder)

    def close(self) -> None:
        """Close the envs that the agent made."""
        if self._loop:
            self._loop.training.envs.close()

    def __repr__(self) -> str:
        spec = self.spec
        parts = f"{spec.network.kind} network, {spec.target.kind} target, {spec.learner.kind} learner"
        return (
            f"<Agent for {self.env_id or 'its env'}: {parts}; {self.num_timesteps:,} steps; {self.backend}>"
        )


def _end(callback: Any, agent: Agent, error_type: type[BaseException] | None, *_: Any) -> None:
    callback.on_end(agent, error_type is not None)
