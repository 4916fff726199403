"""The arrays through which a source hands its steps to the trainer. They never move. E counts envs."""

from typing import NamedTuple

import numpy as np

from rlkit.core.layout import Layout

_ALIGNMENT = 64


class States:
    """One state of each env: `leaves` `[E, ...]` and `mask` `[E, A]`, all in one block of `memory`."""

    def __init__(self, layout: Layout, n_envs: int) -> None:
        sizes = [n_envs * leaf.nbytes for leaf in layout.arrays.values()] + [n_envs * layout.n_actions]
        starts = np.cumsum([0] + [size + -size % _ALIGNMENT for size in sizes])
        self.memory = bytearray(starts[-1])
        block = np.frombuffer(self.memory, np.uint8)
        parts = [block[start : start + size] for start, size in zip(starts, sizes, strict=False)]
        self.arrays = {
            name: part.view(leaf.dtype).reshape(n_envs, *leaf.shape)
            for (name, leaf), part in zip(layout.arrays.items(), parts, strict=False)
        }
        """One for each of `layout.arrays`. The leaves are views of them."""
        leaves = dict(self.arrays)
        for bundle, names in layout.bundles.items():
            ends = np.cumsum([layout.leaves[name].size for name in names])
            for name, part in zip(names, np.split(self.arrays[bundle], ends[:-1], axis=1), strict=True):
                leaves[name] = part.reshape(n_envs, *layout.leaves[name].shape)
        self.leaves = {name: leaves[name] for name in layout.leaves}
        self.mask = parts[-1].view(bool).reshape(n_envs, layout.n_actions)
        self.mask[:] = True


class StepArrays:
    """Where each env stands (`now`, `first`), its `action`, and its last step, which ended `after`."""

    def __init__(self, layout: Layout, n_envs: int) -> None:
        self.n_envs = n_envs
        self.now, self.after = States(layout, n_envs), States(layout, n_envs)
        self.action, self.reward = np.zeros(n_envs, np.int64), np.zeros(n_envs, np.float32)
        self.terminated, self.truncated = np.zeros(n_envs, bool), np.zeros(n_envs, bool)
        self.first, self.live = np.ones(n_envs, bool), np.ones(n_envs, bool)


class Episode(NamedTuple):
    env: int
    total_reward: float
    length: int
