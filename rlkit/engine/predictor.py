"""Predicting outside training, without disturbing it."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlkit.core.data import Observation, from_arrays, observation_of
from rlkit.core.random import Stream, derive_seed
from rlkit.core.step_arrays import States
from rlkit.core.torch_modes import plain_torch
from rlkit.engine.actor import Actor, Decision
from rlkit.engine.devices import CPU
from rlkit.engine.edits.compiler import Compiler

Prediction = tuple[np.ndarray, np.ndarray]
"""Q-values `[B, A]` and actions `[B]`."""


class Predictor:
    """Runs one observation as a compiled step, and a batch on eager torch."""

    def __init__(self, actor: Actor, compiles: bool) -> None:
        self._actor, self._context = actor, actor.context
        self._compiles = compiles and self._context.device == CPU
        self._stream = Stream(derive_seed(self._context.seed, "predict"), self._context.device)
        self._singles: dict[bool, Callable[..., Prediction]] = {}
        self._one_at_a_time, self._calls = threading.Lock(), 0
        self._compiler = Compiler(
            "numba", lambda: self._context.ledger.parts, lambda: self._calls, quiet=True
        )
        actor.networks.listeners.append(lambda _: self._compiler.forget())

    def __call__(
        self, leaves: dict[str, np.ndarray], mask: np.ndarray | None, deterministic: bool
    ) -> Prediction:
        with self._one_at_a_time:
            self._actor.prepare(to_train=False)
            if not deterministic:
                for refresh in self._context.ledger.refreshers.values():
                    refresh()
            if len(next(iter(leaves.values()))) != 1:
                return self._eager(leaves, mask, deterministic=deterministic)
            self._calls += 1
            self._compiler.check()
            if deterministic not in self._singles:
                self._singles[deterministic] = self._compile(deterministic)
            return self._singles[deterministic](leaves, mask)

    def seed(self, seed: int) -> None:
        """Fix the draws of the predictions that explore."""
        self._stream.state.fill_(seed)

    def _decide(self, obs: Observation, mask: Tensor | None, deterministic: bool) -> Decision:
        if deterministic:
            return self._actor(obs, mask, None)
        with self._context.ledger.drawing_from(self._stream, deterministic=False):
            return self._actor(obs, mask, self._stream)

    @plain_torch()
    def _eager(
        self, leaves: dict[str, np.ndarray], mask: np.ndarray | None, deterministic: bool
    ) -> Prediction:
        if not len(next(iter(leaves.values()))):
            return np.empty((0, self._context.layout.n_actions), np.float32), np.empty(0, np.int64)
        on_device = partial(torch.tensor, device=self._context.device)
        obs = observation_of({name: on_device(leaf) for name, leaf in leaves.items()})
        q, action = self._decide(obs, None if mask is None else on_device(mask), deterministic)
        return q.cpu().numpy(), action.cpu().numpy()

    @plain_torch()
    def _compile(self, deterministic: bool) -> Callable[..., Prediction]:
        if not self._compiles:
            return partial(self._eager, deterministic=deterministic)
        layout = self._context.layout
        state = States(layout, 1)
        obs = from_arrays(layout, {name: torch.from_numpy(array) for name, array in state.arrays.items()})
        legal = torch.from_numpy(state.mask)
        outputs = torch.zeros(1, layout.n_actions), torch.zeros(1, dtype=torch.int64)

        def decide() -> None:
            for output, result in zip(outputs, self._decide(obs, legal, deterministic), strict=True):
                output.copy_(result)

        step = self._compiler.compile("greedy" if deterministic else "exploring", decide, self._stream)
        inputs, legal_bytes = list(state.leaves.items()), state.mask.data.cast("B")
        all_legal = state.mask.tobytes()
        q, action = outputs[0].numpy(), outputs[1].numpy()

        def single(leaves: dict[str, np.ndarray], mask: np.ndarray | None) -> Prediction:
            for name, array in inputs:
                array[...] = leaves[name]
            legal_bytes[:] = all_legal if mask is None else mask.tobytes()
            step.run()
            return q.copy(), action.copy()

        return single
