"""Predicting outside training, without disturbing it."""

import threading
from collections import Counter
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

Decide = Callable[[dict[str, np.ndarray], np.ndarray | None], tuple[np.ndarray, np.ndarray]]
"""Gives Q-values `[B, A]` and actions `[B]`, which its next call may overwrite."""
_CALLS_BEFORE_COMPILING, _MOST_STEPS, _MOST_BATCH_BYTES = 100, 6, 2**24


class Predictor:
    """One observation runs as a compiled step, and so does a batch of a size that keeps coming.

    A batch's Q-values always come from eager torch, so that asking again never changes their last bits.
    """

    def __init__(self, actor: Actor, compiles: bool) -> None:
        self._actor, self._context = actor, actor.context
        self._compiles = compiles and self._context.device == CPU
        self._stream = Stream(derive_seed(self._context.seed, "predict"), self._context.device)
        self._steps: dict[tuple[int, bool], Decide] = {}
        self._eager_calls: Counter[tuple[int, bool]] = Counter()
        self._one_at_a_time, self._calls = threading.Lock(), 0
        self._compiler = Compiler(
            "numba", lambda: self._context.ledger.parts, lambda: self._calls, quiet=True
        )
        actor.networks.listeners.append(lambda _: self._compiler.forget())

    def actions(
        self, leaves: dict[str, np.ndarray], mask: np.ndarray | None, deterministic: bool
    ) -> np.ndarray:
        with self._one_at_a_time:
            self._actor.prepare(to_train=False)
            if not deterministic:
                for refresh in self._context.ledger.refreshers.values():
                    refresh()
            return self._step_for(len(next(iter(leaves.values()))), deterministic)(leaves, mask)[1].copy()

    def q_values(self, leaves: dict[str, np.ndarray]) -> np.ndarray:
        with self._one_at_a_time:
            self._actor.prepare(to_train=False)
            if len(next(iter(leaves.values()))) != 1:
                return self._eager(leaves, None, True)[0]
            return self._step_for(1, True)(leaves, None)[0].copy()

    def _step_for(self, rows: int, deterministic: bool) -> Decide:
        if (key := (rows, deterministic)) not in self._steps:
            self._eager_calls[key] += 1
            if not self._compiles or (rows != 1 and not self._pays(rows, self._eager_calls[key])):
                return partial(self._eager, deterministic=deterministic)
            self._steps[key] = self._compile(rows, deterministic)
        self._calls += 1
        self._compiler.check()
        return self._steps[key]

    def _pays(self, rows: int, calls: int) -> bool:
        size = rows * sum(leaf.nbytes for leaf in self._context.layout.leaves.values())
        return (
            calls > _CALLS_BEFORE_COMPILING
            and 0 < size <= _MOST_BATCH_BYTES
            and len(self._steps) < _MOST_STEPS
        )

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
    ) -> tuple[np.ndarray, np.ndarray]:
        if not len(next(iter(leaves.values()))):
            return np.empty((0, self._context.layout.n_actions), np.float32), np.empty(0, np.int64)
        on_device = partial(torch.tensor, device=self._context.device)
        obs = observation_of({name: on_device(leaf) for name, leaf in leaves.items()})
        q, action = self._decide(obs, None if mask is None else on_device(mask), deterministic)
        return q.cpu().numpy(), action.cpu().numpy()

    @plain_torch()
    def _compile(self, rows: int, deterministic: bool) -> Decide:
        layout = self._context.layout
        state = States(layout, rows)
        obs = from_arrays(layout, {name: torch.from_numpy(array) for name, array in state.arrays.items()})
        legal = torch.from_numpy(state.mask)
        outputs = torch.zeros(rows, layout.n_actions), torch.zeros(rows, dtype=torch.int64)

        def decide() -> None:
            for output, result in zip(outputs, self._decide(obs, legal, deterministic), strict=True):
                output.copy_(result)

        step = self._compiler.compile(
            f"{'greedy' if deterministic else 'exploring'}-{rows}", decide, self._stream
        )
        inputs, legal_bytes = list(state.leaves.items()), state.mask.data.cast("B")
        all_legal = state.mask.tobytes()
        q, action = outputs[0].numpy(), outputs[1].numpy()

        def run(leaves: dict[str, np.ndarray], mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            for name, array in inputs:
                array[...] = leaves[name]
            legal_bytes[:] = all_legal if mask is None else mask.tobytes()
            step.run()
            return q, action

        return run
