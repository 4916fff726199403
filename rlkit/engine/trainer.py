"""Assembling what only training needs, and compiling its steps."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlkit.backends import BackendName, Step, get_backend
from rlkit.core.context import Context, Ledger
from rlkit.core.data import Transition, leaves_of, map_tensors, observation_of
from rlkit.core.errors import CompileError, TooLargeError
from rlkit.core.protocols import Learner, ReplayBuffer
from rlkit.core.random import Stream
from rlkit.core.state import collect
from rlkit.core.weights import flat_weights
from rlkit.engine.actor import Model
from rlkit.engine.averaging import WeightAverage
from rlkit.engine.devices import CPU, HostReplay, Mirror, choose_backend
from rlkit.engine.python_state import attributes_of, first_change, unsaved_attributes_of
from rlkit.envs import Envs
from rlkit.specs.slots import LearnerParts


class Training:
    """The learner and its buffer, and the two steps that join them to the envs."""

    def __init__(self, model: Model, envs: Envs, backend: BackendName, replay_on_host: bool = False) -> None:
        self.model, self.envs, self._backend = model, envs, get_backend(backend)
        self.backend = backend
        self.steps: dict[str, Step] = {}
        """Every compiled step, by its path."""
        self.context = context = replace(
            model.context,
            layout=envs.spaces.layout,  # The env may give masks that the agent was saved without.
            n_envs=envs.n_envs,
            path="training",
            compiler=self._compile,
            ledger=Ledger(memory=copy.deepcopy(model.context.ledger.memory)),
        )
        self.losses = context.losses
        self.inputs, self.outputs = Mirror(context.device), Mirror(context.device)
        self._obs = observation_of({name: self.inputs(array) for name, array in envs.obs.items()})
        self._mask, self._first = self._mirror_mask(envs.mask), self.inputs(envs.first)
        self._transition = self._bind_transition(context)
        self._exploring = context.stream("exploration")

        parts = LearnerParts(
            model.network, model.objective(context), self._build_buffer(replay_on_host), model.copy_network
        )
        self.learner: Learner = context.build("learner", model.spec.learner, parts)
        self.average = None
        if span := model.spec.average_steps:
            self.average = WeightAverage(context.child("average"), flat_weights(model.network), span)
        self.act = context.compile("act", self._act)
        self.observe = context.compile("observe", self._observe)
        self._unsaved_at_first = unsaved_attributes_of(self._parts())

    def _mirror_mask(self, mask: Any) -> Tensor:
        return (
            self.inputs(mask)
            if self.context.layout.masked
            else torch.from_numpy(mask).to(self.context.device)
        )

    def _bind_transition(self, context: Context) -> Transition:
        envs, mirror = self.envs, self.inputs
        needs_next = context.needs_next_action
        return Transition(
            obs=map_tensors(torch.clone, self._obs),
            mask=self._mask.clone(),
            first=self._first.clone(),
            action=self.outputs(envs.action),
            reward=mirror(envs.reward),
            next_obs=observation_of({name: mirror(array) for name, array in envs.next_obs.items()}),
            next_mask=self._mirror_mask(envs.next_mask),
            next_action=context.zeros("next-action", envs.n_envs, dtype=torch.int64) if needs_next else None,
            terminated=mirror(envs.terminated),
            truncated=mirror(envs.truncated),
            live=mirror(envs.live),
        )

    def _build_buffer(self, on_host: bool) -> ReplayBuffer | None:
        spec, context = self.model.spec.buffer, self.context
        if spec is None:
            return None
        buffer: ReplayBuffer = (replace(context, device=CPU) if on_host else context).build("buffer", spec)
        return HostReplay(buffer, context.device) if on_host else buffer

    def _act(self) -> None:
        """Traced. Choose each env's action, and note where it was taken."""
        step = self._transition
        action = self.model.explore(self.model.q_values(self._obs), self._mask, self._exploring)
        if step.next_action is not None:
            action = torch.where(self._first, action, step.next_action)
        step.action.copy_(action)
        step.mask.copy_(self._mask)
        step.first.copy_(self._first)
        for name, leaf in leaves_of(step.obs).items():
            leaf.copy_(leaves_of(self._obs)[name])

    def _observe(self) -> None:
        """Traced. Hand the step that the envs have just made to the learner."""
        step, network = self._transition, self.model.network
        if step.next_action is not None:
            q = self.model.q_values(step.next_obs)
            step.next_action.copy_(self.model.explore(q, step.next_mask, self._exploring))
        if (observe := getattr(network, "observe", None)) is not None:
            observe(step.obs, step.live)
        self.learner.observe(step)
        if self.average is not None:
            self.average.update(step.live)

    def _parts(self) -> dict[str, Any]:
        return {**self.model.context.ledger.parts, **self.context.ledger.parts}

    def collect_state(self) -> dict[str, Any]:
        """What a checkpoint holds of training. Says once if a part keeps state that it leaves out."""
        if changed := first_change(self._unsaved_at_first, unsaved_attributes_of(self._parts())):
            self._unsaved_at_first = {}
            logging.getLogger("rlkit").warning(
                "The checkpoint leaves out %s, which changes but is in no state_dict, so a load resets it.",
                changed,
            )
        return collect(self.context.ledger.state)

    def _compile(self, path: str, step: Callable[[], None], stream: Stream) -> Step:
        parts = self._parts()
        before = attributes_of(parts)
        self.steps[path] = self._backend.compile(torch.no_grad()(step), stream)
        if changed := first_change(before, attributes_of(parts)):
            raise CompileError(f"a traced method changes {changed}, which is not a tensor changed in place")
        return self.steps[path]

    def prepare(self) -> None:
        """Do the slow part of compiling, if it is still to do."""
        for step in self.steps.values():
            step.prepare()


def build_training(model: Model, envs: Envs, backend: str) -> Training:
    """On `auto`, a step that cannot be compiled puts the whole agent on the eager backend."""
    log, replay_on_host = logging.getLogger("rlkit"), False
    try:
        return Training(model, envs, choose_backend(backend, model.context.device))
    except CompileError as error:
        if backend != "auto":
            raise
        log.warning("Running on the eager backend: %s", error)
    except TooLargeError as error:
        if model.context.device == CPU or backend == "cuda-graph":
            raise
        log.warning("Running on the eager backend, with the replay on the host: %s", error)
        replay_on_host = True
    return Training(model, envs, "eager", replay_on_host)
