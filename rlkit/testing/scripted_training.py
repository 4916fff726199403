"""A trainer that is fed scripted steps, with no env."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.core.data import Atoms, Batch, Transition, map_tensors
from rlkit.core.errors import DivergenceError
from rlkit.core.layout import PLAIN
from rlkit.core.objective import Objective
from rlkit.core.protocols import ReplayBuffer
from rlkit.core.step_arrays import StepArrays
from rlkit.core.weights import flat_weights
from rlkit.engine import Actor, Trainer
from rlkit.specs.slots import LearnerParts
from rlkit.testing.promises import require
from rlkit.testing.subject import Subject, layout_of, with_capacity

PATIENCE = 200_000
# g goes on, T terminates, t is truncated, a is abandoned, and a dot is a row that is not live.
_SCRIPT = "ggT.gtggaggt.T"


def script(subject: Subject, seed: int, n_envs: int) -> Transition:
    """A cycle `[time, env]` in which each env is at another point of the same episodes.

    Episodes take action 0 throughout or action 1 throughout, in turn. Action 2 is never legal.
    """
    random, looks = np.random.default_rng(seed), subject.mdp().observations
    length = len(_SCRIPT)
    place = (np.arange(length)[:, None] + 3 * np.arange(n_envs)) % length
    event, before = np.array(list(_SCRIPT))[place], np.array(list(_SCRIPT))[place - 1]
    state, final = random.integers(len(looks), size=(2, length, n_envs))
    episode = np.cumsum([0, *(letter in "Tta" for letter in _SCRIPT[:-1])])[place]
    first = before != "g"
    first[0] = True
    next_state = np.where(np.roll(first, -1, 0), final, np.roll(state, -1, 0))
    mask = np.broadcast_to([True, True, False], (length, n_envs, 3))
    arrays = Transition._make(
        [
            *(looks[state], mask, first, episode % 2, 2 * random.random((length, n_envs), np.float32) - 1),
            *(looks[next_state], mask & (event != "T")[..., None], episode % 2),
            *(event == "T", event == "t", event != "."),
        ]
    )
    return Transition._make(map(torch.tensor, arrays))


@dataclass(frozen=True)
class _WatchedObjective(Objective):
    frozen: bool = False
    fits: list[tuple[Tensor, Tensor, Atoms]] = field(default_factory=list)

    def loss(self, raw: Tensor, batch: Batch, target: Atoms) -> tuple[Tensor, Tensor]:
        self.fits.append((batch.action.clone(), batch.weight.clone(), map_tensors(_snapshot, target)))
        loss, error = super().loss(raw, batch, target)
        return 0 * loss if self.frozen else loss, error


def _snapshot(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@dataclass
class _WatchedBuffer:
    buffer: ReplayBuffer
    alter: Callable[[Batch], Batch]
    samples: int = 0
    errors: list[Tensor] = field(default_factory=list)

    def sample(self, size: int) -> Batch:
        self.samples += 1
        return self.alter(self.buffer.sample(size))

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        self.errors.append(errors.clone())
        self.buffer.take_errors(batch, errors)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.buffer, name)


class ScriptedTraining:
    """A trainer around the learner under test, fed `cycle` over and over.

    Args:
        frozen: Whether the loss is multiplied by zero, so that no row affects another through the weights.
        alter: Changes each sampled batch.
        illegal_value: Added to every network's outputs for the action that is never legal.
    """

    def __init__(
        self,
        subject: Subject,
        cycle: Transition,
        n_steps: int,
        *,
        frozen: bool = False,
        alter: Callable[[Batch], Batch] = lambda batch: batch,
        illegal_value: float = 0.0,
    ) -> None:
        spec, self._cycle = subject.agent_with({"n_steps": n_steps}), cycle
        if spec.buffer is not None:
            spec = spec.model_copy(update={"buffer": with_capacity(spec.buffer, 64)})
        layout = layout_of(subject.mdp())
        actor = Actor(spec, context := subject.context(layout, n_steps=spec.n_steps))
        self.weights, self.clock, self.time, self.diverged = (
            flat_weights(actor.network),
            context.clock,
            0,
            False,
        )
        with context.seeded():  # A new table is all zeros, which would hide any bootstrap.
            self.weights += 0.1 * torch.randn_like(self.weights)

        def hooked(network: nn.Module) -> nn.Module:
            if illegal_value:
                offset = torch.tensor([0.0, 0.0, illegal_value])[:, None]
                network.register_forward_hook(lambda _module, _inputs, raw: raw + offset)
            return network

        def watched(parts: LearnerParts) -> LearnerParts:
            self.objective = _WatchedObjective(**vars(parts.objective), frozen=frozen)
            self.buffer: Any = parts.buffer and _WatchedBuffer(parts.buffer, alter)
            return LearnerParts(
                hooked(parts.network),
                self.objective,
                self.buffer,
                lambda own: hooked(parts.copy_network(own)),
            )

        self._trainer = Trainer(actor, StepArrays(layout, cycle.live.shape[1]), True, "eager", adapt=watched)

    def step(self) -> None:
        arrays, cycle = self._trainer.arrays, cast(Any, self._cycle)
        now: Any = Transition._make(rows[self.time % len(rows)].numpy() for rows in cycle)
        arrays.now.leaves[PLAIN][:], arrays.after.leaves[PLAIN][:] = now.obs, now.next_obs
        arrays.now.mask[:], arrays.after.mask[:] = now.mask, now.next_mask
        for name in ("first", "action", "reward", "terminated", "truncated", "live"):
            getattr(arrays, name)[:] = getattr(now, name)
        self.time += 1
        self._trainer.follow()
        try:
            self._trainer.observe(int(now.live.sum()), int((now.terminated | now.truncated).sum()))
        except DivergenceError:
            self.diverged = True

    def run(self, time: int) -> "ScriptedTraining":
        while self.time < time:
            self.step()
        return self

    def run_until_learning(self) -> "ScriptedTraining":
        """Through one cycle at least, and a little past the first change of the weights."""
        start = self.weights.clone()
        while torch.equal(start, self.weights):
            require(self.clock.steps < PATIENCE, f"no weight has changed after {PATIENCE:,} steps")
            self.step()
        return self.run(max(self.time + 2, len(_SCRIPT)))
