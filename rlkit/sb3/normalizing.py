"""A replay that keeps what a `VecNormalize` was given, and normalises each batch by today's statistics."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.core.context import Context
from rlkit.core.data import Batch, Observation, Transition, leaves_of, observation_of
from rlkit.core.errors import SpecError
from rlkit.core.precision import widened
from rlkit.parts.replay.ring import Ring


def _writer(tensor: Tensor) -> Callable[[Any], Any]:
    if tensor.device.type == "cpu":
        return partial(tensor.numpy().__setitem__, ...)
    return lambda value: tensor.copy_(torch.as_tensor(value, dtype=tensor.dtype))


class Scale:
    """`clip((x - mean) / deviation, -bound, bound)`, in tensors. At first it changes nothing."""

    def __init__(self, context: Context, shape: Sequence[int]) -> None:
        # In float64, as there: a mean may be far larger than its deviation.
        self.mean, self.variance = (
            context.zeros(name, *shape, dtype=torch.float64) for name in ("mean", "variance")
        )
        self.bound = context.zeros("bound", dtype=torch.float64)
        self._writers = [_writer(tensor) for tensor in (self.mean, self.variance, self.bound)]
        self.set()

    def set(self, mean: Any = 0.0, variance: Any = 1.0, bound: float = np.inf) -> None:
        write_mean, write_variance, write_bound = self._writers
        write_mean(mean)
        write_variance(variance)
        write_bound(bound)

    def apply(self, raw: Tensor) -> Tensor:
        """Traced."""
        return ((raw - self.mean) / self.variance.sqrt()).minimum(self.bound).maximum(-self.bound).float()

    def undo(self, scaled: Tensor) -> Tensor:
        """Traced."""
        return (scaled * self.variance.sqrt() + self.mean).float()


class NormalizingBuffer:
    """Wraps any buffer. Before each `add`, `feed` gives the step's raw values.

    A step that was not fed, as when a plain `Agent` opens the model's file, is unscaled by the last
    statistics, so that batches always look like what the agent acts on.
    """

    def __init__(self, context: Context, inner: Any, names: Sequence[str]) -> None:
        self.inner, rows = context.build("inner", inner), context.n_envs
        self.reward_scale = Scale(context.child("reward"), ())
        self._reward, self._is_fed = context.zeros("raw", rows), context.zeros("fed", dtype=torch.bool)
        self.scales: dict[str, Scale] = {}
        self._now: dict[str, Tensor] = {}
        self._next: dict[str, Tensor] = {}
        for index, name in enumerate(names):
            own, shape = context.child(f"obs{index}"), context.layout.leaves[name].shape
            self.scales[name] = Scale(own, shape)
            self._now[name], self._next[name] = (own.zeros(when, rows, *shape) for when in ("now", "next"))
        fed = (*self._now.values(), *self._next.values(), self._reward, self._is_fed)
        self._writers = [_writer(tensor) for tensor in fed]
        self._window = _Window(context, self.inner) if context.n_steps > 1 else None

    def feed(self, obs: Sequence[np.ndarray], next_obs: Sequence[np.ndarray], reward: np.ndarray) -> None:
        """The leaves `[E, ...]` are in the order of `scales`."""
        for write, value in zip(self._writers, (*obs, *next_obs, reward, True), strict=True):
            write(value)

    def add(self, transition: Transition) -> None:
        def raw(fed: dict[str, Tensor], name: str, leaf: Tensor) -> Tensor:
            return torch.where(self._is_fed, fed[name], self.scales[name].undo(leaf))

        self.inner.add(
            transition._replace(
                obs=self._mapped(partial(raw, self._now), transition.obs),
                next_obs=self._mapped(partial(raw, self._next), transition.next_obs),
                reward=torch.where(self._is_fed, self._reward, self.reward_scale.undo(transition.reward)),
            )
        )
        self._is_fed.fill_(False)

    def sample(self, size: int) -> Batch:
        batch: Batch = self.inner.sample(size)
        obs, next_obs = (
            self._mapped(lambda name, leaf: self.scales[name].apply(leaf), one)
            for one in (batch.obs, batch.next_obs)
        )
        scale = self.reward_scale
        if self._window is None:
            return batch._replace(obs=obs, next_obs=next_obs, reward=scale.apply(batch.reward))
        # Each reward of a window is clipped on its own, but the buffer has already summed them.
        deviation = scale.variance.sqrt()
        reward = (batch.reward - self._window.excess(batch.slots, scale.bound * deviation)) / deviation
        return batch._replace(obs=obs, next_obs=next_obs, reward=reward.float())

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        self.inner.take_errors(batch, errors)

    def _mapped(self, change: Callable[[str, Tensor], Tensor], obs: Observation) -> Observation:
        leaves = leaves_of(obs).items()
        return observation_of({name: change(name, x) if name in self.scales else x for name, x in leaves})


class _Window:
    """The single rewards behind the n-step sums of a buffer's `Ring`."""

    def __init__(self, context: Context, buffer: Any) -> None:
        rings = [value for value in vars(buffer).values() if isinstance(value, Ring)]
        prefix, state = context.child("inner").path, context.ledger.state
        columns = [state[path] for path in state if path.startswith(prefix) and path.endswith(".reward")]
        if len(rings) != 1 or len(columns) != 1:
            raise SpecError(
                "VecNormalize clips each reward of an n-step window, which needs a buffer that keeps its "
                "records in one Ring. Use such a buffer, or n_steps=1"
            )
        self._ring, self._n_envs = rings[0], context.n_envs
        self._rewards = columns[0].state_dict()["data"].tensor
        self._ahead = torch.arange(context.n_steps, device=context.device)
        self._powers = context.gamma ** widened(self._ahead)

    def excess(self, slots: Tensor, bound: Tensor) -> Tensor:
        """Traced. `[B]`: the discounted sum of what each window's rewards have beyond `bound`."""
        ring = self._ring
        window = (slots[:, None] + self._ahead * self._n_envs) % ring.n_slots
        ends = ring.starts_episode(window) | (window == ring.head()[slots % self._n_envs][:, None])
        inside = (ends & (self._ahead > 0)).cumsum(1) == 0
        rewards = widened(self._rewards[window])
        beyond = rewards - rewards.minimum(bound).maximum(-bound)
        return torch.where(inside, self._powers * beyond, 0.0).sum(1)
