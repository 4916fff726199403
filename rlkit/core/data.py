"""The records that parts pass to each other. E counts envs, B rows of a batch and A actions."""

from collections.abc import Callable, Mapping
from operator import is_
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from rlkit.core.layout import PLAIN, Layout

Observation: TypeAlias = Tensor | dict[str, Tensor]
"""A batch of observations: one tensor, or for a Dict or Tuple space its leaves by dotted path."""


def leaves_of(obs: Observation) -> dict[str, Tensor]:
    """The tensors of an observation, under the names that the layout gives them."""
    return obs if isinstance(obs, dict) else {PLAIN: obs}


def observation_of(leaves: Mapping[str, Tensor]) -> Observation:
    """The inverse of `leaves_of`."""
    return leaves[PLAIN] if PLAIN in leaves else dict(leaves)


class _Views(dict[str, Tensor]):
    """Leaves that are views of `arrays`, for as long as they are still the `originals`."""

    layout: Layout
    arrays: dict[str, Tensor]
    originals: list[Tensor]

    def are_intact(self) -> bool:
        return all(map(is_, self.values(), self.originals))


def from_arrays(layout: Layout, arrays: dict[str, Tensor]) -> Observation:
    """The observation whose leaves are views of these tensors, one for each of `layout.arrays`."""
    if not layout.bundles:
        return observation_of(arrays)
    leaves = dict(arrays)
    for bundle, names in layout.bundles.items():
        parts = arrays[bundle].split([layout.leaves[name].size for name in names], dim=1)
        for name, part in zip(names, parts, strict=True):
            shape = layout.leaves[name].shape
            leaves[name] = part if len(shape) == 1 else part.view(-1, *shape)
    views = _Views({name: leaves[name] for name in layout.leaves})
    views.layout, views.arrays, views.originals = layout, arrays, list(views.values())
    return views


def arrays_of(layout: Layout, obs: Observation) -> dict[str, Tensor]:
    """The inverse of `from_arrays`."""
    if isinstance(obs, _Views) and obs.are_intact():
        return obs.arrays
    leaves = leaves_of(obs)
    return {
        name: torch.cat([leaves[one].reshape(-1, layout.leaves[one].size) for one in layout.bundles[name]], 1)
        if name in layout.bundles
        else leaves[name]
        for name in layout.arrays
    }


def copied(obs: Observation) -> Observation:
    """For a network, which may change its input in place. A compiled step drops a copy that it can."""
    if isinstance(obs, _Views) and obs.are_intact():
        return from_arrays(obs.layout, map_tensors(Tensor.clone, obs.arrays))
    result: Observation = map_tensors(Tensor.clone, obs)
    return result


def blank_observation(layout: Layout, rows: int, device: torch.device | str = "cpu") -> Observation:
    """A batch of zeros."""
    return observation_of(
        {
            name: torch.zeros(rows, *leaf.shape, dtype=getattr(torch, leaf.dtype), device=device)
            for name, leaf in layout.leaves.items()
        }
    )


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Apply `function` to every tensor of an observation, a `Transition` or a `Batch`."""
    if isinstance(tree, dict):
        return {name: map_tensors(function, value) for name, value in tree.items()}
    if isinstance(tree, tuple):
        return type(tree)(*(map_tensors(function, value) for value in tree))
    return function(tree) if isinstance(tree, Tensor) else tree


class Transition(NamedTuple):
    """One step of every env. Each tensor has E rows and is overwritten by the next step."""

    obs: Observation
    mask: Tensor
    """`[E, A]` bool: the legal actions in `obs`."""
    first: Tensor
    """Whether `obs` starts an episode. It also marks a start after an abandoned episode."""
    action: Tensor
    reward: Tensor
    next_obs: Observation
    """At an episode's end, its true final observation."""
    next_mask: Tensor
    next_action: Tensor | None
    """The action drawn in `next_obs`; None unless the rule needs it."""
    terminated: Tensor
    truncated: Tensor
    live: Tensor
    """False where an env spent the step on a reset. Such a row is no transition and must be ignored."""


class Batch(NamedTuple):
    """B windows of up to n steps, each folded into one transition."""

    obs: Observation
    mask: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum of the window's rewards."""
    discount: Tensor
    """gamma to the power of the window's length; zero after a termination, and only then."""
    next_obs: Observation
    next_mask: Tensor
    next_action: Tensor | None
    weight: Tensor
    """The importance weight of each row's loss."""
    slots: Tensor
    """Where the buffer keeps each row, for `ReplayBuffer.take_errors`."""


class Atoms(NamedTuple):
    """Discrete distributions of the return along the last axis. A plain value is one atom."""

    values: Tensor
    probs: Tensor

    def mean(self) -> Tensor:
        terms = self.values * self.probs
        return terms.squeeze(-1) if terms.shape[-1] == 1 else terms.sum(-1)  # Torch sums one term slowly.


class Loss(NamedTuple):
    """Each row's loss `[B]`, and the size of its error `[B]`, which sets replay priorities."""

    loss: Tensor
    error: Tensor
