"""The storage under every buffer: one-step records as `[time, env]`, folded to n steps when read."""

import torch
from torch import Tensor

from rlkit.core.context import Context
from rlkit.core.data import Batch, Observation, Transition, arrays_of, from_arrays
from rlkit.core.random import Stream
from rlkit.parts.replay.stores import NEXT, NOW, FrameStore, store_type

_AUTO_RECORDS = 1_000_000
_AUTO_BYTES = 4 * 10**9


def _size(context: Context, rows: int) -> int:
    layout = context.layout
    record = 14 + 2 * layout.n_actions * layout.masked + 8 * context.needs_next_action
    observations = sum(store_type(leaf).size(leaf, rows, context.n_envs) for leaf in layout.arrays.values())
    return rows * context.n_envs * record + observations


class Ring:
    """The latest `capacity` records, split evenly among the envs. Its methods are traced.

    A *slot* is a record's place, from 0 to `n_slots - 1`. Each env has its own write head, and the slot
    under a head holds no record, so a row that is not live can be written there and left behind.
    """

    def __init__(self, context: Context, capacity: int | None) -> None:
        """With no `capacity`, it holds a million records, or as many as fit in about 4 GB."""
        self._context, self._n_envs = context, context.n_envs
        if capacity is None:
            fitting = _AUTO_RECORDS * _AUTO_BYTES // _size(context, _AUTO_RECORDS // self._n_envs)
            capacity = max(1, min(_AUTO_RECORDS, fitting))
        self._rows = -(-capacity // self._n_envs) + 1
        self.n_slots = self._rows * self._n_envs
        context.reserve(
            _size(context, self._rows), f"a replay of {capacity:,} steps", "Lower buffer.capacity."
        )

        self._powers = torch.tensor(
            [context.gamma**k for k in range(context.n_steps + 1)], device=context.device
        )
        self._written = context.zeros("written", self._n_envs, dtype=torch.int64)
        self.sizes = context.zeros("sizes", self._n_envs, dtype=torch.int64)
        """`[E]`: how many records each env has here."""
        self._stores = {
            name: store_type(leaf)(context.child(f"obs{index}"), leaf, self._rows, self.used_slots)
            for index, (name, leaf) in enumerate(context.layout.arrays.items())
        }
        columns = {
            "action": torch.int64,
            "reward": torch.float32,
            "first": torch.bool,
            "terminated": torch.bool,
        }
        if context.needs_next_action:
            columns["next_action"] = torch.int64
        self._columns = {name: self._column(name, dtype) for name, dtype in columns.items()}
        if context.layout.masked:
            for name in ("mask", "next_mask"):
                self._columns[name] = self._column(name, torch.bool, context.layout.n_actions)

    def _column(self, name: str, dtype: torch.dtype, *shape: int) -> Tensor:
        return self._context.zeros(name, self.n_slots, *shape, dtype=dtype, used_rows=self.used_slots)

    def used_slots(self) -> int:
        """How many leading slots were ever written. Not traced: it is for `Context.zeros`."""
        return min(int(self._written.max()) + 1, self._rows) * self._n_envs

    def _slot(self, time: Tensor, env: Tensor) -> Tensor:
        return time % self._rows * self._n_envs + env

    def _arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self._written.device)

    def head(self) -> Tensor:
        """`[E]`: the slots that the next `add` writes."""
        return self._slot(self._written, self._arange(self._n_envs))

    def recent(self, age: Tensor | int, env: Tensor) -> Tensor:
        """The slot of the record that `age` newer ones follow in `env`. The arguments broadcast."""
        return self._slot(self._written[env] - 1 - age, env)

    def add(self, transition: Transition) -> None:
        slots = self.head()
        for name, column in self._columns.items():
            column[slots] = getattr(transition, name)
        now, later = (arrays_of(self._context.layout, obs) for obs in (transition.obs, transition.next_obs))
        for name, store in self._stores.items():
            store.write(slots, now[name], later[name])
        self._written.add_(transition.live)
        self.sizes.copy_((self.sizes + transition.live).clamp(max=self._rows - 1))
        for store in self._stores.values():
            if isinstance(store, FrameStore):
                # One step overwrites at most two stacks, so only that many of the oldest records can go.
                ages = self.sizes[:, None] - 1 - self._arange(2 * store.depth + 1)
                lost = store.overwritten(self.recent(ages, self._arange(self._n_envs)[:, None]))
                self.sizes.sub_((lost & (ages >= 0)).sum(1))

    def draw(self, stream: Stream, size: int, share: float = 1.0, least: int = 0) -> Tensor:
        """The slots of `size` records, uniformly and with replacement.

        They come from the latest `share` of all that were ever added, or the latest `least` if that is more.
        """
        sizes = self.sizes
        if share < 1:
            sizes = sizes.minimum((self._written * share).long().clamp(min=max(1, least // self._n_envs)))
        ends = sizes.cumsum(0)
        position = stream.integers(ends[-1], size)
        env = (position[:, None] >= ends[:-1]).sum(1) if self._n_envs > 1 else torch.zeros_like(position)
        return self.recent(ends[env] - 1 - position, env)

    def batch(self, slots: Tensor) -> Batch:
        """The windows that start at `slots`, cut at an episode's end and at the write head.

        A slot that holds no record gives its env's oldest one, with a weight of zero.
        """
        columns, powers = self._columns, self._powers
        env = slots % self._n_envs
        age = (self._written[env] - 1 - slots // self._n_envs) % self._rows
        held = age < self.sizes[env]
        age = age.minimum(self.sizes[env] - 1)
        start = last = self.recent(age, env)
        reward = columns["reward"][start]
        discount = powers[1]
        if self._context.n_steps > 1:
            ahead = self._arange(self._context.n_steps)[1:]
            ages = age[:, None] - ahead
            window = self.recent(ages, env[:, None])
            inside = ((ages < 0) | columns["first"][window]).cumsum(1) == 0
            reward = reward + torch.where(inside, powers[1:-1] * columns["reward"][window], 0.0).sum(1)
            extra = inside.sum(1)
            last, discount = self.recent(age - extra, env), powers[extra + 1]
        return Batch(
            obs=self._observation(start, NOW),
            mask=self._mask("mask", start),
            action=columns["action"][start],
            reward=reward,
            discount=torch.where(columns["terminated"][last], 0.0, discount),
            next_obs=self._observation(last, NEXT),
            next_mask=self._mask("next_mask", last),
            next_action=columns["next_action"][last] if "next_action" in columns else None,
            weight=held.float(),
            slots=slots,
        )

    def starts_episode(self, slots: Tensor) -> Tensor:
        """Whether each record is the first of its episode."""
        return self._columns["first"][slots]

    def _observation(self, slots: Tensor, which: int) -> Observation:
        arrays = {name: store.read(slots, which) for name, store in self._stores.items()}
        return from_arrays(self._context.layout, arrays)

    def _mask(self, name: str, slots: Tensor) -> Tensor:
        if name in self._columns:
            return self._columns[name][slots]
        return torch.ones(len(slots), self._context.layout.n_actions, dtype=torch.bool, device=slots.device)
