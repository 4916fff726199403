"""A plan on the tensors of one step, ready to load and run."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from rlkit.backends.history import History, storage_holding
from rlkit.backends.native import jit, target, torch_calls
from rlkit.backends.native.cache import cached
from rlkit.backends.native.plan import Called, Compiled, Plan
from rlkit.backends.native.table import Table
from rlkit.backends.native.threads import Governor
from rlkit.core.torch_modes import plain_torch


def _in_turn(parts: list[Callable[[], None]]) -> None:
    with plain_torch():
        for part in parts:
            part()


class Program:
    def __init__(self, plan: Plan, history: History) -> None:
        scratch = torch.UntypedStorage(plan.scratch_bytes, device="cpu")
        blocks = [*history.captured, scratch, *map(storage_holding, plan.constants)]
        self._parts: list[Any] = []
        self.compiled: list[tuple[Compiled, Table]] = []
        self.called: list[str] = []
        """The operations that run in torch."""
        for part in plan.parts:
            if isinstance(part, Called):
                operation = history.operations[part.operation]
                homes = {own: (blocks[block], start) for own, (block, start) in part.homes.items()}
                with plain_torch():
                    self._parts.append(torch_calls.bind(operation, homes))
                self.called.append(str(operation.op))
            else:
                table = Table(
                    part.slots, {block: (blocks[block], end) for block, end in part.reaches.items()}
                )
                self._parts.append((part, table))
                self.compiled.append((part, table))

    @property
    def source(self) -> str:
        return "\n".join(part.source for part, _ in self.compiled)

    def load(self) -> Callable[[], None]:
        cpu = target.host().cpu

        @cache
        def linked(source: str) -> jit.Entry:
            code = cached(f"{cpu} {jit.VERSION}\n{source}", lambda: jit.machine_code(source, cpu))
            return jit.Entry(code, source, cpu)

        parts = [
            part if callable(part) else linked(part[0].source).bound_to(part[1].words, part[1])
            for part in self._parts
        ]
        run = parts[0] if len(parts) == 1 and self.compiled else partial(_in_turn, parts)
        tables = [table for part, table in self.compiled if part.has_splits]
        return Governor(run, tables) if tables else run
