"""Operations that have no rule. Each runs in torch, in its place between the compiled parts of a step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from rlkit.backends.draws import seeded
from rlkit.backends.history import Operation, View, leaves, map_leaves
from rlkit.backends.native.expr import Buffer
from rlkit.backends.native.table import StepError
from rlkit.core.torch_modes import one_thread

_SAME_ON_ANY_THREADS = ("pool", "upsample", "grid_sampler", "topk", "median", "kthvalue", "attention")
"""Torch's other kernels may round differently with another number of threads, so they get one."""


@dataclass(frozen=True, eq=False)
class TorchCall:
    number: int
    """Its position in the step's history."""
    homes: dict[int, Buffer]
    """The buffer that holds each block of its arguments and results."""
    written: list[Buffer]

    @property
    def buffers(self) -> list[Buffer]:
        return list(self.homes.values())


def result_pairs(ours: Any, recorded: Any) -> list[tuple[Any, View]]:
    """Each recorded result that is a tensor, beside its counterpart."""
    if isinstance(recorded, View):
        return [(ours, recorded)]
    if isinstance(recorded, list | tuple) and any(leaves(recorded, View)):
        return [pair for both in zip(ours, recorded, strict=True) for pair in result_pairs(*both)]
    return []


def bind(operation: Operation, homes: Mapping[int, tuple[torch.UntypedStorage, int]]) -> Callable[[], None]:
    """A function that runs `operation` on these storages, from these bytes on."""
    op = operation.op
    args, kwargs = map_leaves(lambda view: view.on(*homes[view.block]), operation[1:3], View)
    given = {view.block for view in leaves((*operation.args, *operation.kwargs.values()), View)}
    outputs = {
        view: view.on(*homes[view.block])
        for view in leaves([operation.result], View)
        if view.block not in given
    }

    def call() -> None:
        for value, view in result_pairs(op(*args, **seeded(kwargs)), operation.result):
            if view in outputs:
                if value.shape != view.shape:
                    raise StepError(
                        f'The shape of the result of {op} has changed with its values. Use backend="eager".'
                    )
                outputs[view].copy_(value)

    return call if any(word in op.name() for word in _SAME_ON_ANY_THREADS) else one_thread()(call)
