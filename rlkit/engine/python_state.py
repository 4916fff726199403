"""Finding state that parts keep in plain Python attributes, which is neither compiled nor saved."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.core.protocols import Stateful

_TORCHS_OWN = frozenset(vars(nn.Module()))


def attributes_of(parts: Mapping[str, Any], with_tensors: bool = True) -> dict[str, Any]:
    """A mark for each plain attribute, and for which tensor a name holds, by dotted path."""
    marks: dict[str, Any] = {}
    for path, part in parts.items():
        for inner, owner in part.named_modules() if isinstance(part, nn.Module) else [("", part)]:
            for name, value in _own_attributes(owner):
                key = ".".join(filter(None, (path, inner, name)))
                if isinstance(value, int | float | str):
                    marks[key] = repr(value)
                elif isinstance(value, Tensor) and with_tensors:
                    marks[key] = id(value)
                elif isinstance(value, list | dict | set | deque):
                    marks[key] = len(value)
                elif isinstance(value, torch.optim.Optimizer):
                    marks[key] = len(value.state)
    return marks


def unsaved_attributes_of(parts: Mapping[str, Any]) -> dict[str, Any]:
    """The marks of the parts that have no way to save their attributes."""
    unsaved = {path: part for path, part in parts.items() if not _saves_attributes(part)}
    return attributes_of(unsaved, with_tensors=False)


def first_change(before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    return next((name for name, mark in before.items() if after.get(name) != mark), None)


def _own_attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    for table in ("__dict__", "__pydantic_private__", "_buffers"):
        yield from (
            item for item in (getattr(owner, table, None) or {}).items() if item[0] not in _TORCHS_OWN
        )


def _saves_attributes(part: Any) -> bool:
    if isinstance(part, nn.Module):
        return any(type(inner).get_extra_state is not nn.Module.get_extra_state for inner in part.modules())
    return isinstance(part, Stateful)
