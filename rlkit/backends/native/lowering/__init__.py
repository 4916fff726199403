"""Rules that turn ATen operations into loops.

A rule takes the graph and then the operation's own arguments, and returns what the operation returns.
It may call other torch operations, which are lowered in turn. In-place and `out=` forms come for free.
"""

from collections.abc import Callable
from typing import Any

from rlkit.backends.native.lowering import (
    images,
    indexing,
    layers,
    ordering,
    pointwise,
    products,
    reductions,
    shortcuts,
)

RULES: dict[str, Callable[..., Any]] = {
    **pointwise.RULES,
    **reductions.RULES,
    **indexing.RULES,
    **ordering.RULES,
    **products.RULES,
    **images.RULES,
    **layers.RULES,
}
RULES |= {name: wrap(RULES[name]) for name, wrap in shortcuts.WRAPPERS.items()}
