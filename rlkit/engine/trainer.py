"""Learning from steps, wherever they come from."""

import copy
from collections.abc import Callable, Container
from dataclasses import replace
from math import isfinite, nan
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rlkit.backends import BackendName
from rlkit.core.backup import pick
from rlkit.core.context import is_within
from rlkit.core.data import Transition, arrays_of, copied, from_arrays
from rlkit.core.errors import DivergenceError
from rlkit.core.metrics import GRADIENT_NORM, TD_ERROR
from rlkit.core.protocols import Learner, ReplayBuffer, Stateful
from rlkit.core.state import collect
from rlkit.core.step_arrays import StepArrays
from rlkit.core.weights import Flat, flat_weights
from rlkit.engine.actor import Actor
from rlkit.engine.averaging import WeightAverage
from rlkit.engine.devices import choose_backend
from rlkit.engine.diagnosis.notices import CHECK_STEPS, Notices
from rlkit.engine.diagnosis.stats import Stats, StepStatistics
from rlkit.engine.edits.compiler import CompiledStep, Compiler
from rlkit.engine.edits.rebuilding import REBUILT, carried_over, fitted
from rlkit.parts.learners.descent import VALUE_OPTIMIZER
from rlkit.parts.networks.features import step_observer
from rlkit.specs.slots import LearnerParts

_DIAGNOSIS = "diagnosis"
_ADDED_LATER = {VALUE_OPTIMIZER, "policies", _DIAGNOSIS}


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
            ledger=shared.sharing(memory=copy.deepcopy(shared.memory), parent=shared),
        )
        self.compiler = self._new_compiler(backend)
        self.losses, self._loss = context.losses, context.losses.seen
        self._bind(arrays)
        diagnosis = context.child(_DIAGNOSIS)
        self._statistics, self._metrics = StepStatistics(diagnosis), diagnosis.keep("metrics", shared.metrics)
        self.notices = diagnosis.keep("notices", Notices(actor, self._statistics))
        self._rewards = arrays.reward.data
        self._exploring, self._policy = context.stream("exploration"), actor.policy_for(context)
        self.buffer: Any = None
        objective, buffer = actor.objective(context), self._build_buffer(backend)
        self._learner_parts = adapt(LearnerParts(actor.network, objective, buffer, actor.copy_network))
        actor.prepare(to_train=False)
        self._build_learner()
        self._act, self._store = context.compile("act", self._choose), context.compile("observe", self._keep)
        cast(CompiledStep, self._store).follows_users_code = True
        try:
            self.compiler.trace()
        except BaseException:
            actor.average = None
            raise
        actor.networks.listeners.append(self._follow_edit)

    @property
    def backend(self) -> BackendName:
        return self.compiler.backend

    def _new_compiler(self, backend: str) -> Compiler:
        chosen = choose_backend(backend, self.context.device)
        return Compiler(chosen, self._parts, lambda: self.clock.steps, must_compile=backend != "auto")

    def _build_learner(self) -> None:
        """All that depends on which weights are trained."""
        actor, context = self.actor, self.context
        self.learner: Learner = context.build("learner", actor.spec.learner, self._learner_parts)
        if span := actor.spec.average_steps:
            shown = actor.average is None or actor.average.shown
            actor.average = WeightAverage(context.child("average"), flat_weights(actor.network), span, shown)
        self._learn, self._show_network = self.learner.learn, step_observer(actor.network)
        self._schedules = [*actor.context.ledger.refreshers.values(), *context.ledger.refreshers.values()]

    def _follow_edit(self, earlier: Flat | None) -> None:
        if earlier is not None:
            ledger, networks = self.context.ledger, self.actor.networks
            state = carried_over(ledger.state_dict(), networks.online, earlier)
            copies = tuple(
                path for path, part in ledger.parts.items() if any(part is one for one in networks.copies)
            )
            for path in REBUILT:
                ledger.drop(path, sparing=copies)
            kept = set(ledger.state)
            with ledger.memory.unclaimed():
                self._build_learner()
            self.load_state_dict(state, sparing=kept)
        self.compiler.forget()

    def act(self) -> None:
        """Choose each env's action where it stands now. The source may write another over it."""
        self._act.run()

    def observe(self, steps: int, episodes: int) -> None:
        """Keep the step that the source has made, count it, and run the updates that fall due."""
        clock = self.clock
        if clock.first_reward is None and any(self._rewards) and self.arrays.reward[self.arrays.live].any():
            self._note_first_reward()
        clock.steps += steps
        clock.episodes += episodes
        self._store.run()
        for refresh in self._schedules:
            refresh()
        self._learn()
        if not isfinite(self._loss[0]):
            self.losses.clear()
            raise DivergenceError(f"at step {clock.steps}: {self._explain_divergence()}")
        if clock.steps % CHECK_STEPS < steps:
            self.notices.check(is_at_end=False)

    def _note_first_reward(self) -> None:
        self.clock.first_reward = self.clock.steps
        if self.actor.reward_scale:  # Until now, its values had no unit.
            self._statistics.forget_values()
            self.context.metric(TD_ERROR).totals.zero_()

    def stats(self) -> Stats:
        metrics = self._metrics.means()
        return Stats(
            *self._statistics.q_and_return(),
            td_error=metrics.pop(TD_ERROR, nan),
            gradient_norm=metrics.pop(GRADIENT_NORM, nan),
            action_shares=self._statistics.action_shares(),
            metrics=metrics,
            notices=list(self.notices.current(is_at_end=True).values()),
        )

    def _explain_divergence(self) -> str:
        reasons = (
            part.explain_divergence()
            for part in self._parts().values()
            if hasattr(part, "explain_divergence")
        )
        return next(filter(None, reasons), None) or (
            "the loss or its gradient is not finite, so that update was not applied. Lower "
            "learner.learning_rate, or scale the rewards down"
        )

    def _choose(self) -> None:
        """Traced."""
        step = self._step
        q, action = self.actor(self._obs, self._mask, self._exploring, self._policy)
        self._statistics.latest_q.copy_(q)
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
        self._show_network(step.obs, step.live)
        self._statistics.observe(step)
        if actor.reward_scale:
            actor.reward_scale.observe(step.reward, step.live)
        self.learner.observe(step)
        if actor.average:
            actor.average.update(step.live)

    def follow(self) -> None:
        """In place of `act`, for a step whose action is already chosen."""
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
        self.compiler.check()

    def pause(self) -> None:
        """A user's code runs next."""
        self.actor.pause_training(self.compiler.backend == "eager")

    def finish_updates(self) -> None:
        """Run the updates that the last step has earned, if they are still to run."""

    def release(self) -> None:
        """Give back what the device holds. The next step takes it again."""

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

    def load_state_dict(self, state: dict[str, Any], sparing: Container[str] = ()) -> None:
        fresh = collect(self.context.ledger.state)
        # Earlier files have no state for these, which then start afresh.
        later = {path: part for path, part in fresh.items() if _ADDED_LATER & {*path.split(".")}}
        self.context.ledger.load_state_dict(later | fitted(state, fresh), self.context.device, sparing)

    def _on_device(self, arrays: list[np.ndarray]) -> list[Tensor]:
        """On the CPU, the tensors are the arrays themselves."""
        return list(map(torch.from_numpy, arrays))

    def _bind(self, arrays: StepArrays) -> None:
        context, layout, now, after = self.context, self.context.layout, arrays.now, arrays.after
        columns = {
            name: getattr(arrays, name) for name in ("action", "reward", "terminated", "truncated", "live")
        }
        given = [
            *now.arrays.values(),
            *after.arrays.values(),
            now.mask,
            after.mask,
            arrays.first,
            *columns.values(),
        ]
        tensors = iter(self._on_device(given))
        self._obs, next_obs = (
            from_arrays(layout, {name: next(tensors) for name in layout.arrays}) for _ in range(2)
        )
        self._mask, next_mask, self._first = next(tensors), next(tensors), next(tensors)
        needs_next = context.needs_next_action
        self._step = Transition(
            obs=copied(self._obs),
            mask=self._mask.clone(),
            first=self._first.clone(),
            next_obs=next_obs,
            next_mask=next_mask,
            next_action=context.zeros("next-action", arrays.n_envs, dtype=torch.int64)
            if needs_next
            else None,
            **dict(zip(columns, tensors, strict=True)),
        )

    def _build_buffer(self, backend: str) -> ReplayBuffer | None:
        spec = self.actor.spec.buffer
        self.buffer = None if spec is None else self.context.build("buffer", spec)
        return cast(ReplayBuffer | None, self.buffer)

    def _parts(self) -> dict[str, Any]:
        return {**self.actor.context.ledger.parts, **self.context.ledger.parts}
