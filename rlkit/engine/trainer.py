"""Learning from steps, wherever they come from."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from typing import Any

import torch

from rlkit.backends import BackendName, Step, get_backend
from rlkit.core.backup import pick
from rlkit.core.context import Ledger
from rlkit.core.data import Observation, Transition, arrays_of, from_arrays
from rlkit.core.errors import CompileError, DivergenceError, TooLargeError
from rlkit.core.protocols import Learner, ReplayBuffer, Stateful
from rlkit.core.random import Stream
from rlkit.core.state import collect, restore
from rlkit.core.step_arrays import States, StepArrays
from rlkit.core.weights import flat_weights
from rlkit.engine.actor import Actor
from rlkit.engine.averaging import WeightAverage
from rlkit.engine.devices import CPU, HostReplay, Mirror, choose_backend
from rlkit.engine.python_state import attributes_of, first_change, unsaved_attributes_of
from rlkit.specs.slots import LearnerParts


class Trainer:
    """The learner, its buffer and the clock. A source writes each step into `arrays`, around two calls.

    Args:
        masked: Whether the source says which actions are legal.
        adapt: Changes the parts before the learner gets them.
    """

    def __init__(
        self,
        actor: Actor,
        arrays: StepArrays,
        masked: bool,
        backend: BackendName,
        replay_on_host: bool = False,
        adapt: Callable[[LearnerParts], LearnerParts] = lambda parts: parts,
    ) -> None:
        self.actor, self.arrays, self.clock = actor, arrays, actor.context.clock
        self.backend, self._backend = backend, get_backend(backend)
        self.steps: dict[str, Step] = {}
        """Every compiled step, by its path."""
        shared = actor.context.ledger
        self.context = context = replace(
            actor.context,
            layout=replace(actor.context.layout, masked=masked),
            n_envs=arrays.n_envs,
            path="training",
            compiler=self._compile,
            ledger=Ledger(streams=shared.streams, memory=copy.deepcopy(shared.memory)),
        )
        self.losses, self._loss = context.losses, context.losses.seen
        self.buffer: Any = None
        self._bind(arrays)
        self._exploring = context.stream("exploration")
        objective, buffer = actor.objective(context), self._build_buffer(replay_on_host)
        parts = adapt(LearnerParts(actor.network, objective, buffer, actor.copy_network))
        self.learner: Learner = context.build("learner", actor.spec.learner, parts)
        if span := actor.spec.average_steps:
            actor.average = WeightAverage(context.child("average"), flat_weights(actor.network), span)
        self._act, self._store = context.compile("act", self._choose), context.compile("observe", self._keep)
        self._learn, self._schedules = self.learner.learn, [*shared.refreshers, *context.ledger.refreshers]
        self._unsaved_at_first = unsaved_attributes_of(self._parts())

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
        action = self.actor(self._obs, self._mask, self._exploring).action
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
            step.next_action.copy_(actor(step.next_obs, step.next_mask, self._exploring).action)
        if (observe := getattr(actor.network, "observe", None)) is not None:
            observe(step.obs, step.live)
        self.learner.observe(step)
        if actor.average:
            actor.average.update(step.live)

    def follow(self) -> None:
        """In place of `act`, for a step whose action is already chosen."""
        self._standing.upload()
        self._note_start()

    def prepare(self) -> None:
        """Do the slow part of compiling, if it is still to do, and read the schedules afresh."""
        for step in self.steps.values():
            step.prepare()
        for refresh in self._schedules:
            refresh()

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
        return {name: kept for name, kept in ledger.state.items() if f"{name}.".startswith(f"{path}.")}

    def state_dict(self) -> dict[str, Any]:
        """Says once if a part keeps state that is left out."""
        if changed := first_change(self._unsaved_at_first, unsaved_attributes_of(self._parts())):
            self._unsaved_at_first = {}
            logging.getLogger("rlkit").warning(
                "The checkpoint leaves out %s, which changes but is in no state_dict, so a load resets it.",
                changed,
            )
        self.actor.prepare(to_train=False)
        return collect(self.context.ledger.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self.context.ledger.state, state)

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

    def _build_buffer(self, on_host: bool) -> ReplayBuffer | None:
        spec, context = self.actor.spec.buffer, self.context
        if spec is None:
            return None
        self.buffer = (replace(context, device=CPU) if on_host else context).build("buffer", spec)
        return HostReplay(self.buffer, context.device) if on_host else self.buffer

    def _parts(self) -> dict[str, Any]:
        return {**self.actor.context.ledger.parts, **self.context.ledger.parts}

    def _compile(self, path: str, step: Callable[[], None], stream: Stream) -> Step:
        parts = self._parts()
        before = attributes_of(parts)
        self.steps[path] = self._backend.compile(torch.no_grad()(step), stream)
        if changed := first_change(before, attributes_of(parts)):
            raise CompileError(f"a traced method changes {changed}, which is not a tensor changed in place")
        return self.steps[path]


class GpuTrainer(Trainer):
    """Copies each step between the host and the GPU.

    With a replay, a step's updates are launched once the next action is known, and overlap the source's step.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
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


def build_trainer(actor: Actor, arrays: StepArrays, masked: bool, backend: str) -> Trainer:
    """On `auto`, a step that cannot be compiled puts the whole agent on the eager backend."""
    log, device, replay_on_host = logging.getLogger("rlkit"), actor.context.device, False
    kind = Trainer if device == CPU else GpuTrainer
    try:
        return kind(actor, arrays, masked, choose_backend(backend, device))
    except CompileError as error:
        if backend != "auto":
            raise
        log.warning("Running on the eager backend: %s", error)
    except TooLargeError as error:
        if device == CPU or backend == "cuda-graph":
            raise
        log.warning("Running on the eager backend, with the replay on the host: %s", error)
        replay_on_host = True
    return kind(actor, arrays, masked, "eager", replay_on_host)
