"""The promises of a buffer, against a naive list.

A buffer chooses which records it keeps and draws. A row with a weight of zero is ignored.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch
from hypothesis import strategies as st
from torch import Tensor

from rlkit.core.data import Batch, leaves_of, map_tensors
from rlkit.testing import strategies
from rlkit.testing.promises import Promises, require, require_shape
from rlkit.testing.replay_model import GAMMA, Drawn, ListReplay, Record
from rlkit.testing.strategies import History
from rlkit.testing.subject import Subject, with_capacity

promise = Promises("buffer", history=strategies.histories())
_BATCH, _LARGE_BATCH, _ROOMY = 16, 1024, 192


class _Bench:
    def __init__(self, subject: Subject, history: History) -> None:
        self.model, spec = ListReplay(history), with_capacity(subject.part, history.capacity)
        facts = {"gamma": GAMMA, "n_steps": history.n_steps, "n_envs": len(history.outcomes[0])}
        self._context = subject.context(self.model.layout, needs_next_action=True, **facts)
        self.buffer = self._context.build("buffer", spec)

    def fill(self) -> Iterator[None]:
        """Pauses after each `add`."""
        for transition in self.model.play():
            with self._context.child(str(self._context.clock.steps)).seeded():
                self.buffer.add(transition)
            self._context.clock.steps += int(transition.live.sum())
            map_tensors(Tensor.zero_, transition)  # The loop reuses these tensors.
            yield

    def sample(self, size: int) -> Batch:
        with self._context.child(f"sample-{self._context.clock.steps}").seeded():
            return self.buffer.sample(size)

    def draws(self) -> Iterator[Drawn]:
        """The rows of a batch drawn after each step. Errors go back as a learner sends them."""
        for _ in self.fill():
            batch = self.sample(_BATCH)
            yield from self.model.read(batch)
            self.buffer.take_errors(batch, batch.action + 1.0)

    def windows(self) -> Iterator[tuple[Drawn, list[Record]]]:
        """Rows that start and end as a window does, with that window. Others are for other checks."""
        for row in self.draws():
            if (record := self.model.records.get(row.state or 0)) and record.episode:
                window = self.model.window(record)
                if row.reached in (ends := [step.reached.number for step in window]):
                    yield row, window[: ends.index(row.reached) + 1]


def _filled(subject: Subject, history: History) -> _Bench:
    """A buffer that has had room for every step."""
    bench = _Bench(subject, replace(history, capacity=_ROOMY))
    list(bench.fill())
    return bench


@promise(cost=2, error=st.sampled_from([1.0, 0.0, 1e6]))
def batches_are_well_formed(subject: Subject, history: History, error: float) -> None:
    """A batch has the documented shapes and types and finite weights, also after errors of zero or huge."""
    bench = _Bench(subject, history)
    layout = bench.model.layout
    for _ in bench.fill():
        batch = bench.sample(_BATCH)
        fields = [(name, getattr(batch, name), (), "float32") for name in ("reward", "discount", "weight")]
        fields += [(name, getattr(batch, name), (), "int64") for name in ("action", "next_action")]
        described = [
            *fields,
            *((n, getattr(batch, n), (layout.n_actions,), "bool") for n in ("mask", "next_mask")),
        ]
        for name in ("obs", "next_obs"):
            leaves = leaves_of(getattr(batch, name))
            described += [(name, leaves[key], leaf.shape, leaf.dtype) for key, leaf in layout.leaves.items()]
        for name, tensor, shape, dtype in described:
            require_shape(name, tensor, _BATCH, *shape)
            require(tensor.dtype == getattr(torch, dtype), f"{name} must be {dtype}, but is {tensor.dtype}")
            require(tensor.isfinite(), name + " is {}", tensor)
        require(batch.weight >= 0, "the weights are {}", batch.weight)
        bench.buffer.take_errors(batch, error * (batch.action != 0).float())


@promise()
def returns_only_what_was_added(subject: Subject, history: History) -> None:
    """Each row starts at a live step, as it was when it was added. An empty slot is never drawn."""
    bench = _Bench(subject, history)
    for row in bench.draws():
        record = bench.model.records.get(row.state or 0)
        require(record, f"no step had the observation of {row}")
        assert record is not None
        require(record.episode, f"{record} was drawn, but was not live")
        expected = record.state.action, record.state.mask
        require((row.action, row.mask) == expected, f"{record} had the action and mask {expected}, not {row}")


@promise()
def windows_never_cross_episodes_or_envs(subject: Subject, history: History) -> None:
    """A row's reward and next state are those of at most n consecutive steps of one episode of one env."""
    bench = _Bench(subject, history)
    for row in bench.draws():
        if not ((record := bench.model.records.get(row.state or 0)) and record.episode):
            continue
        total, allowed = 0.0, []
        for age, step in enumerate(bench.model.window(record)):
            total += GAMMA**age * step.reward
            allowed.append((total, step.reached.number, step.reached.mask, step.reached.action))
        found = round(row.reward, 3), row.reached, row.next_mask, row.next_action
        message = f"{record} has (reward, next state, next mask, next action) {found}, not one of {allowed}"
        require(found in allowed, message)


@promise()
def termination_never_bootstraps(subject: Subject, history: History) -> None:
    """A window that ends in a termination has a discount of zero, even if it was truncated too."""
    for row, window in _Bench(subject, history).windows():
        if window[-1].terminated:
            require(row.discount == 0, f"{window[-1]} terminated, but has the discount {row.discount}")


@promise()
def truncation_bootstraps(subject: Subject, history: History) -> None:
    """Any other window of k steps has the discount `gamma ** k`, also when a time limit ends it."""
    for row, window in _Bench(subject, history).windows():
        if not window[-1].terminated:
            expected = GAMMA ** len(window)
            message = f"the window from {window[0]} has the discount {row.discount}, not {expected}"
            require(math.isclose(row.discount, expected, rel_tol=1e-5), message)


@promise(cost=2)
def windows_span_n_steps(subject: Subject, history: History) -> None:
    """While there is room for every step, a window is cut only by its episode's end or the latest step."""
    bench = _filled(subject, history)
    windows = {record.state.number: bench.model.window(record) for record in bench.model.complete()}
    for row in bench.model.read(bench.sample(4 * _BATCH)):
        if window := windows.get(row.state or 0):
            require(row.reached == window[-1].reached.number, f"{window[0]} does not reach {window[-1]}")


@promise(cost=3)
def every_step_can_be_drawn(subject: Subject, history: History) -> None:
    """While there is room for every step and no error is known, each one with a full window is drawn."""
    bench = _filled(subject, history)
    drawn = {row.state for row in bench.model.read(bench.sample(_LARGE_BATCH))}
    for record in bench.model.complete():
        require(record.state.number in drawn, f"{record} is not among {_LARGE_BATCH} draws")


@promise(cost=3)
def weights_oppose_priorities(subject: Subject, history: History) -> None:
    """A step that is drawn much more often than another does not have the larger importance weight."""
    bench = _filled(subject, history)
    batch = bench.sample(_LARGE_BATCH)
    bench.buffer.take_errors(batch, torch.where(batch.action == 1, 30.0, 1.0))
    rows = bench.model.read(bench.sample(_LARGE_BATCH))
    counts = Counter(row.state for row in rows).most_common()
    weights = {row.state: row.weight for row in rows}
    if counts and counts[0][1] > 3 * counts[-1][1] + 30:
        (often, many), (seldom, few) = counts[0], counts[-1]
        message = (
            f"{many} draws of a step weigh {weights[often]:.3g}, and {few} of another {weights[seldom]:.3g}"
        )
        require(weights[often] <= weights[seldom] * 1.001, message)
