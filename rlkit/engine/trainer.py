"""Learning from steps, wherever they come from."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from typing import Any, cast

import torch

from rlkit.backends import BackendName
from rlkit.core.backup import pick
from rlkit.core.context import Ledger, is_within
from rlkit.core.data import Observation, Transition, arrays_of, from_arrays
from rlkit.core.errors import DivergenceError, TooLargeError
from rlkit.core.protocols import Learner, ReplayBuffer, Stateful
from rlkit.core.state import collect
from rlkit.core.step_arrays import States, StepArrays
from rlkit.core.torch_modes import plain_torch
from rlkit.core.weights import Flat, flat_weights
from rlkit.engine.actor import Actor
from rlkit.engine.averaging import WeightAverage
from rlkit.engine.devices import CPU, HostReplay, Mirror, choose_backend
from rlkit.engine.edits.compiler import Compiler
from rlkit.engine.edits.rebuilding import rebuilding
from rlkit.parts.learners.descent import VALUE_OPTIMIZER
from rlkit.parts.networks.features import observe_step
from rlkit.specs.slots import LearnerParts


class Trainer:
    """The learner, its buffer and the clock. A source writes each step into `arrays`, around two calls.

    Args:
        masked: Whether the source says which actions are legal.
        backend: As `Agent` takes it.
        adapt: Changes the parts before the learner gets them.
    """

    def __init__(
        self,
        actor: Actor,
        arrays: StepArrays,
        masked: bool,
        backend: str,
        adapt: Callable[[LearnerParts], LearnerParts] = lambda parts: parts,
    ) -> None:
        self.actor, self.arrays, self.clock = actor, arrays, actor.context.clock
        shared = actor.context.ledger
        self.context = context = replace(
            actor.context,
            layout=replace(actor.context.layout, masked=masked),
            n_envs=arrays.n_envs,
            path="training",
            compiler=lambda *step: self.compiler.compile(*step),
            ledger=Ledger(streams=shared.streams, memory=copy.deepcopy(shared.memory), parent=shared),
        )
        chosen = choose_backend(backend, context.device)
        self.compiler = Compiler(
            chosen, self._parts, lambda: self.clock.steps, must_compile=backend != "auto"
        )
        self.losses, self._loss = context.losses, context.losses.seen
        self._bind(arrays)
        self._exploring, self._policy = context.stream("exploration"), actor.policy_for(context)
        self.buffer: Any = None
        objective, buffer = actor.objective(context), self._build_buffer(backend)
        self._learner_parts = adapt(LearnerParts(actor.network, objective, buffer, actor.copy_network))
        actor.prepare(to_train=False)
        self._build_learner()
        self._act, self._store = context.compile("act", self._choose), context.compile("observe", self._keep)
        try:
            self.compiler.trace()
        except BaseException:
            actor.average = None
            raise
        actor.networks.listeners.append(self._follow_edit)

    @property
    def backend(self) -> BackendName:
        return self.compiler.backend

    def _build_learner(self) -> None:
        """All that depends on which weights are trained."""
        actor, context = self.actor, self.context
        self.learner: Learner = context.build("learner", actor.spec.learner, self._learner_parts)
        if span := actor.spec.average_steps:
            shown = actor.average is None or actor.average.shown
            actor.average = WeightAverage(context.child("average"), flat_weights(actor.network), span, shown)
        self._learn = self.learner.learn
        self._schedules = [*actor.context.ledger.refreshers.values(), *context.ledger.refreshers.values()]

    def _follow_edit(self, earlier: Flat | None) -> None:
        if earlier is not None:
            with rebuilding(self.context, ("learner", "average"), self.actor.networks, earlier):
                self._build_learner()
        self.compiler.forget()

    def act(self) -> None:
        """Choose each env's action where it stands now. The source may write another over it."""
        self._act.run()

    def observe(self, steps: int, episodes: int) -> None:
        """Keep the step that the source has made, count it, and run the updates that fall due."""
        clock = self.clock
        clock.steps += steps
        self._store.run()
        clock.episodes += episodes
        for refresh in self._schedules:
            refresh()
        self._learn()
        if not isfinite(self._loss[0]):
            self.losses.clear()
            raise DivergenceError(
                f"at step {clock.steps}: the loss or its gradient is not finite, so that update was not "
                "applied. Lower learner.learning_rate, or scale the rewards down"
            )

    def _choose(self) -> None:
        """Traced."""
        step = self._step
        action = self.actor(self._obs, self._mask, self._exploring, self._policy).action
        if step.next_action is not None:
            action = torch.where(self._first | ~pick(self._mask, step.next_action), action, step.next_action)
        step.action.copy_(action)
        self._note_start()

    def _note_start(self) -> None:
        """Traced. The source overwrites where the envs stand before the step is kept."""
        step, layout = self._step, self.context.layout
        step.mask.copy_(self._mask)
        step.first.copy_(self._first)
        kept = arrays_of(layout, step.obs)
        for name, array in arrays_of(layout, self._obs).items():
            kept[name].copy_(array)

    def _keep(self) -> None:
        """Traced."""
        step, actor = self._step, self.actor
        if step.next_action is not None:
            step.next_action.copy_(actor(step.next_obs, step.next_mask, self._exploring, self._policy).action)
        observe_step(actor.network, step.obs, step.live)
        self.learner.observe(step)
        if actor.average:
            actor.average.update(step.live)

    def follow(self) -> None:
        """In place of `act`, for a step whose action is already chosen."""
        self._standing.upload()
        self._note_start()

    def prepare(self) -> None:
        """Do the slow part of compiling, if it is still to do, and read the schedules afresh."""
        self.actor.prepare(to_train=False)
        self.compiler.prepare()
        for refresh in self._schedules:
            refresh()

    def resume(self) -> None:
        """A user's code has run since the last step."""
        self.actor.prepare(to_train=True)

    def pause(self) -> None:
        """A user's code runs next."""
        self.actor.pause_training(self.compiler.backend == "eager")

    def finish_updates(self) -> None:
        """Run the updates that the last step has earned, if they are still to run."""

    def skip(self, steps: int, episodes: int) -> None:
        """Move the clock on, with nothing to learn from."""
        self.clock.steps += steps
        self.clock.episodes += episodes

    def state_of(self, part: object) -> dict[str, Stateful]:
        """What a checkpoint holds of one of the built parts, by path."""
        ledger = self.context.ledger
        path = next(path for path, built in ledger.parts.items() if built is part)
        return {name: kept for name, kept in ledger.state.items() if is_within(name, path)}

    def state_dict(self) -> dict[str, Any]:
        self.actor.prepare(to_train=False)
        return self.context.ledger.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        ledger = self.context.ledger
        # Earlier files have no state for these, which then start afresh.
        later = {
            path: part
            for path, part in ledger.state.items()
            if {VALUE_OPTIMIZER, "policies"} & {*path.split(".")}
        }
        ledger.load_state_dict(collect(later) | state, self.context.device)

    def _bind(self, arrays: StepArrays) -> None:
        context, layout = self.context, self.context.layout
        self._standing, self._stepped, self._actions = (Mirror(context.device) for _ in range(3))

        def state(mirror: Mirror, states: States) -> tuple[Observation, torch.Tensor]:
            obs = from_arrays(layout, {name: mirror(array) for name, array in states.arrays.items()})
            return obs, (mirror if layout.masked else Mirror(context.device))(states.mask)

        self._obs, self._mask = state(self._standing, arrays.now)
        self._first = self._standing(arrays.first)
        next_obs, next_mask = state(self._stepped, arrays.after)
        needs_next = context.needs_next_action
        self._step = Transition(
            obs=from_arrays(
                layout, {name: one.clone() for name, one in arrays_of(layout, self._obs).items()}
            ),
            mask=self._mask.clone(),
            first=self._first.clone(),
            action=self._actions(arrays.action),
            next_obs=next_obs,
            next_mask=next_mask,
            next_action=context.zeros("next-action", arrays.n_envs, dtype=torch.int64)
            if needs_next
            else None,
            reward=self._stepped(arrays.reward),
            terminated=self._stepped(arrays.terminated),
            truncated=self._stepped(arrays.truncated),
            live=self._stepped(arrays.live),
        )

    def _build_buffer(self, backend: str) -> ReplayBuffer | None:
        spec, context = self.actor.spec.buffer, self.context
        if spec is None:
            return None
        try:
            self.buffer = context.build("buffer", spec)
            return cast(ReplayBuffer, self.buffer)
        except TooLargeError as error:
            if context.device == CPU or backend == "cuda-graph":
                raise
            logging.getLogger("rlkit").warning(
                "Running on the eager backend, with the replay on the host: %s", str(error)
            )
        context.ledger.drop(context.child("buffer").path)
        self.compiler = Compiler("eager", self._parts, lambda: self.clock.steps)
        self.buffer = replace(context, device=CPU).build("buffer", spec)
        return HostReplay(self.buffer, context.device)

    def _parts(self) -> dict[str, Any]:
        return {**self.actor.context.ledger.parts, **self.context.ledger.parts}


class GpuTrainer(Trainer):
    """Copies each step between the host and the GPU.

    With a replay, a step's updates are launched once the next action is known, and overlap the source's step.
    """

    def _build_learner(self) -> None:
        super()._build_learner()
        self._overlaps = self.actor.spec.learner.uses_replay
        if self._overlaps:
            self._learn = lambda: None

    def act(self) -> None:
        self._standing.upload()
        super().act()
        self._actions.download()
        self.losses.download()
        if self._overlaps:
            self.learner.learn()

    def observe(self, steps: int, episodes: int) -> None:
        self._stepped.upload()
        self._actions.upload()
        super().observe(steps, episodes)

    def finish_updates(self) -> None:
        if self._overlaps:
            self.learner.learn()
        self.losses.download()


@plain_torch()
def build_trainer(actor: Actor, arrays: StepArrays, masked: bool, backend: str) -> Trainer:
    return (Trainer if actor.context.device == CPU else GpuTrainer)(actor, arrays, masked, backend)
