"""Predicting outside training, without disturbing it."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlkit.backends import get_backend
from rlkit.core.backup import hide_illegal
from rlkit.core.data import Observation, blank_observation, leaves_of, observation_of
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream, derive_seed
from rlkit.engine.actor import Model
from rlkit.engine.devices import CPU

Prediction = tuple[np.ndarray, np.ndarray]
"""Q-values `[B, A]` and actions `[B]`."""


class Predictor:
    """Runs one observation as a compiled step, and a batch on eager torch."""

    def __init__(self, model: Model, compiles: bool) -> None:
        self._model, self._context = model, model.context
        self._compiles = compiles and self._context.device == CPU
        self.stream = Stream(derive_seed(self._context.seed, "predict"), self._context.device)
        self._singles: dict[bool, Callable[..., Prediction]] = {}
        self._one_at_a_time = threading.Lock()

    def __call__(
        self, leaves: dict[str, np.ndarray], mask: np.ndarray | None, deterministic: bool
    ) -> Prediction:
        with self._one_at_a_time:
            self._model.anchor.hold()
            if not deterministic:
                for refresh in self._context.ledger.refreshers:
                    refresh()
            if len(next(iter(leaves.values()))) != 1:
                return self._eager(leaves, mask, deterministic=deterministic)
            if deterministic not in self._singles:
                self._singles[deterministic] = self._compile(deterministic)
            return self._singles[deterministic](leaves, mask)

    def _decide(self, obs: Observation, mask: Tensor | None, deterministic: bool) -> tuple[Tensor, Tensor]:
        with self._context.ledger.drawing_from(self.stream, deterministic):
            q = self._model.q_values(obs)
        if mask is None:
            mask = torch.ones_like(q, dtype=torch.bool)
        if deterministic:
            return q, hide_illegal(q, mask).argmax(-1)
        return q, self._model.explore(q, mask, self.stream)

    def _eager(
        self, leaves: dict[str, np.ndarray], mask: np.ndarray | None, deterministic: bool
    ) -> Prediction:
        if not len(next(iter(leaves.values()))):
            return np.empty((0, self._context.layout.n_actions), np.float32), np.empty(0, np.int64)
        on_device = partial(torch.tensor, device=self._context.device)
        obs = observation_of({name: on_device(leaf) for name, leaf in leaves.items()})
        q, action = self._decide(obs, None if mask is None else on_device(mask), deterministic)
        return q.cpu().numpy(), action.cpu().numpy()

    def _compile(self, deterministic: bool) -> Callable[..., Prediction]:
        eager = partial(self._eager, deterministic=deterministic)
        if not self._compiles:
            return eager
        layout = self._context.layout
        obs, legal = blank_observation(layout, 1), torch.ones(1, layout.n_actions, dtype=torch.bool)
        outputs = torch.zeros(1, layout.n_actions), torch.zeros(1, dtype=torch.int64)

        def decide() -> None:
            for output, result in zip(outputs, self._decide(obs, legal, deterministic), strict=True):
                output.copy_(result)

        try:
            step = get_backend("numba").compile(decide, self.stream)
        except CompileError:
            return eager
        inputs = [(name, leaf.numpy()) for name, leaf in leaves_of(obs).items()]
        legal_array, q, action = legal.numpy(), outputs[0].numpy(), outputs[1].numpy()

        def single(leaves: dict[str, np.ndarray], mask: np.ndarray | None) -> Prediction:
            for name, array in inputs:
                array[...] = leaves[name]
            legal_array[...] = True if mask is None else mask
            step.run()
            return q.copy(), action.copy()

        return single
