"""The agent behind a model, and how Stable-Baselines3's notion of a run maps onto its clock."""

import logging
from collections.abc import Mapping
from typing import Any, cast

import torch
from pydantic import BaseModel, Field, NonNegativeInt
from torch import Tensor, nn

from rlkit.agent.agent import Agent
from rlkit.core.arguments import resolve_seed
from rlkit.core.clock import Clock
from rlkit.core.errors import CheckpointError, TooLargeError
from rlkit.core.random import derive_seed
from rlkit.engine import build_actor
from rlkit.envs import Spaces
from rlkit.parts.learners.replay import ReplayLearner
from rlkit.sb3.extractors import Encoder
from rlkit.sb3.images import channels_last_in
from rlkit.sb3.moments import from_torch
from rlkit.sb3.parts import Progress
from rlkit.sb3.policy import Policy
from rlkit.sb3.replay import Replay
from rlkit.sb3.settings import Settings
from rlkit.sb3.vec_env import Source

PARAMETER_NAMES = {"policy", "policy.optimizer"}


class MisfitError(CheckpointError, RuntimeError):
    """Scripts catch torch's `RuntimeError` to fall back on `exact_match=False`."""


class Timeline(BaseModel):
    """Where a model stands. An agent's clock never goes back, so `num_timesteps` counts from an origin."""

    steps: NonNegativeInt = 0
    episodes: NonNegativeInt = 0
    origin_steps: int = Field(default=0, gt=-(2**62))
    origin_episodes: NonNegativeInt = 0
    total_timesteps: NonNegativeInt = 0
    updates: NonNegativeInt = 0
    exploration_rate: float = Field(default=0.0, ge=0, le=1)


class TimedAgent:
    """An agent for fixed settings and envs. A change of either makes a new one, with this one's state.

    With no `source`, the agent is built for `spaces` and only predicts. It may `start_from` another's
    network, with all that a user has changed in it, or from the plain attributes in a file.
    """

    def __init__(
        self,
        settings: Settings,
        view: Spaces,
        start: Timeline,
        device: str | torch.device,
        source: Source | None,
        spaces: Spaces | None = None,
        n_envs: int = 1,
        start_from: nn.Module | Mapping[str, Any] | None = None,
    ) -> None:
        self.settings, self.view, self.source, self.line = settings, view, source, start.model_copy()
        seed = resolve_seed(settings.seed)
        envs = source and source.open(seed, is_new=not start.steps and spaces is None)
        if start.steps:  # Going on must not repeat the random numbers of the beginning.
            seed = derive_seed(seed, f"from step {start.steps}") >> 32
        spaces, n_envs = (envs.spaces, envs.n_envs) if envs else (spaces or view, n_envs)
        raw_steps = source.raw_steps if source else None
        normalized = None if raw_steps is None else raw_steps.names
        spec = settings.spec(view.observation_space, channels_last_in(spaces, view), n_envs, normalized)
        extractor = settings.policy_kwargs.own_extractor(settings.policy, view.observation_space, seed)
        clock = Clock(start.steps, start.episodes)
        actor = build_actor(spec, spaces.layout, seed, clock, device, settings.backend, extractor)
        if isinstance(start_from, nn.Module):
            encoder = cast(Encoder, actor.network.encoder)
            channels_last = encoder.channels_last  # It depends on the env.
            actor.imitate(start_from)
            encoder.channels_last = channels_last
        elif start_from:
            actor.context.ledger.attributes().load_state_dict(start_from, actor.context.device)
        self.agent = agent = Agent.around(actor, spaces, n_envs, settings.backend)
        assert isinstance(spec.exploration, Progress)
        self._exploration = spec.exploration
        self.hold_exploration(start.exploration_rate)
        self._waiting_replay: Replay | None = None
        self._waiting_moments: dict[str, Tensor] = {}
        if source and envs:
            try:
                agent.training.attach(envs, source.recipe)
            except TooLargeError as error:
                raise TooLargeError(str(error).replace("buffer.capacity", "buffer_size")) from None
            self.loop, self.envs = agent.training.turn_to_envs()
            if raw_steps is not None:
                raw_steps.buffer = self.loop.trainer.buffer
        self._target = cast(nn.Module, self._learner.target.network) if envs else actor.spare_network()
        self.policy = Policy(agent, settings, view, self._target)

    def lend_policy(self) -> Policy:
        """For a user, who may change it. Watching for that costs each prediction a little."""
        self.agent.actor.networks.lend(self._target)
        return self.policy

    @property
    def _learner(self) -> ReplayLearner:
        """It is built again when a layer is frozen or replaced."""
        self.agent.actor.prepare(to_train=False)
        return cast(ReplayLearner, self.loop.trainer.learner)

    @property
    def _moments(self) -> dict[str, Tensor]:
        if self.source is None:
            return self._waiting_moments
        parts = self.loop.trainer.state_of(self._learner.optimizer)
        return {path.rpartition(".")[2]: part.state_dict()["data"] for path, part in parts.items()}

    @property
    def num_timesteps(self) -> int:
        return self.agent.num_timesteps - self.line.origin_steps

    @num_timesteps.setter
    def num_timesteps(self, count: int) -> None:
        self.line.origin_steps = self.agent.num_timesteps - count

    @property
    def num_episodes(self) -> int:
        return self.agent.num_episodes - self.line.origin_episodes

    @property
    def num_updates(self) -> int:
        return self.line.updates + (self.loop.trainer.losses.count if self.source else 0)

    @property
    def exploration_rate(self) -> float:
        """The schedule's own level, also while actions are still random."""
        schedule, now = self._exploration, self.agent.num_timesteps
        if now < schedule.random_until:
            schedule = schedule.model_copy(update={"random_until": 0})
        return schedule.level(now)

    def hold_exploration(self, rate: float) -> None:
        """Until the next `aim`."""
        self._exploration.levels, self._exploration.random_until = (rate,), 0

    def now(self) -> Timeline:
        counts = {"steps": self.agent.num_timesteps, "episodes": self.agent.num_episodes}
        return self.line.model_copy(
            update={**counts, "updates": self.num_updates, "exploration_rate": self.exploration_rate}
        )

    def aim(self, total_timesteps: int, restart: bool) -> int:
        """Set the schedules for a run, and return its steps: whole rollouts, up to or past the total."""
        agent, line, settings = self.agent, self.line, self.settings
        self.policy.eval()
        # Rounds fall on multiples of the agent's clock, so it skips the rest of an interrupted rollout.
        frequency, unit = settings.train_freq
        steps = -agent.num_timesteps % settings.steps_per_round(agent.n_envs)
        episodes = -agent.num_episodes % frequency if unit == "episode" else 0
        self.loop.trainer.skip(steps, episodes)
        line.origin_steps += steps
        line.origin_episodes += episodes
        if restart:
            assert self.source is not None
            self.source.start_anew()
            line.origin_steps, line.origin_episodes = agent.num_timesteps, agent.num_episodes
        line.total_timesteps = self.num_timesteps + total_timesteps
        starts = line.origin_steps + settings.learning_starts
        self._learner.start_over(starts)

        exploration = self._exploration
        exploration.levels = (settings.exploration_initial_eps, settings.exploration_final_eps)
        exploration.origin, exploration.random_until = line.origin_steps, max(starts, 0)
        exploration.duration = settings.exploration_fraction * line.total_timesteps
        if isinstance(rate := getattr(agent.spec.learner, "learning_rate", None), Progress):
            rate.origin, rate.duration = line.origin_steps, float(line.total_timesteps)
        return total_timesteps + -total_timesteps % settings.steps_per_round(agent.n_envs)

    @property
    def replay(self) -> Replay | None:
        return Replay.of(self.agent, self.settings.buffer_size) if self.source else self._waiting_replay

    def take_replay(self, replay: Replay | None) -> None:
        if self.source is None:
            self._waiting_replay = replay
        elif replay is not None:
            replay.pour_into(self.agent)
            self.source.cut_episodes()

    def parameters(self) -> dict[str, dict[str, Any]]:
        self.agent.actor.prepare(to_train=False)
        return {"policy": self.policy.state_dict(), "policy.optimizer": dict(self._moments)}

    def take_parameters(self, parameters: Mapping[str, Any], exact: bool = True) -> None:
        """Those of another such agent, or of Stable-Baselines3."""
        if parameters.keys() - PARAMETER_NAMES or (exact and "policy" not in parameters):
            raise CheckpointError(f"parameters are named {sorted(PARAMETER_NAMES)}, not {list(parameters)}")
        self._take_weights(parameters.get("policy", {}), exact)
        moments = parameters.get("policy.optimizer", {})
        if "param_groups" in moments:  # Torch's has no state until its first step.
            blank = {name: torch.zeros_like(own) for name, own in self._moments.items()}
            moments = from_torch(moments["state"], self.policy.q_net) or blank
        if self.source is None:
            self._waiting_moments = {name: value.clone() for name, value in moments.items()} or self._moments
        elif all(name in moments and moments[name].shape == own.shape for name, own in self._moments.items()):
            for name, own in self._moments.items():
                own.copy_(moments[name])
        elif moments:
            logging.getLogger("rlkit").warning(
                "The optimiser starts afresh: the saved one was of another kind, or trained other weights."
            )

    def _take_weights(self, weights: Mapping[str, Tensor], exact: bool) -> None:
        """Checked first, since torch would load some and then refuse the rest."""
        own = self.policy.state_dict()
        for name in sorted({*own, *weights} if exact else own.keys() & weights.keys()):
            ours, theirs = (tuple(side[name].shape) if name in side else "absent" for side in (own, weights))
            if ours != theirs:
                raise MisfitError(
                    f"the weights do not fit the network: {name!r} is {theirs} in them, but {ours} in it. "
                    "Keep the policy_kwargs, head, value and layer that they were trained with"
                )
        self.policy.load_state_dict(weights, strict=exact)
