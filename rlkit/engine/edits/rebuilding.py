"""Building a learner again after the trained weights have changed, with all that it had learned."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from rlkit.core.context import ATTRIBUTES, Context, is_within
from rlkit.core.state import restore
from rlkit.core.weights import Flat, flat_of
from rlkit.engine.edits.networks import Networks


@contextmanager
def rebuilding(context: Context, names: tuple[str, ...], networks: Networks, earlier: Flat) -> Iterator[None]:
    """Drops the named parts, and gives their state to those that the block builds in their place.

    A vector with a number for each weight keeps those of the weights that are still trained. If any are new,
    the optimiser starts afresh, since its count of steps would be wrong for them.
    """
    ledger = context.ledger
    before = ledger.state_dict()
    copies = tuple(
        path for path, part in ledger.parts.items() if any(part is copy for copy in networks.copies)
    )
    for name in names:
        ledger.drop(context.child(name).path, sparing=copies)
    kept = {*ledger.state, *ledger.parts}
    with ledger.memory.unclaimed():
        yield
    flat = flat_of(networks.online)
    sources = _earlier_names(earlier, flat)
    restarts = len(sources) < len(flat.parameters)

    def carried(old: Any, new: Any) -> Any:
        if isinstance(old, dict) and isinstance(new, dict):
            if "param_groups" in new:  # A torch optimiser's, which numbers the weights.
                return old if len(earlier.parameters) == len(sources) and not restarts else new
            return {key: carried(value, new.get(key)) for key, value in old.items()}
        if not (isinstance(old, Tensor) and isinstance(new, Tensor)):
            return old
        if (old.shape, new.shape) == (earlier.vector.shape, flat.vector.shape):
            olds, news = earlier.split(old), flat.split(new := new.clone())
            for name, source in sources.items():
                news[name].copy_(olds[source])
            return new
        return old if old.shape == new.shape else new

    after = ledger.state_dict()
    plain = {
        path: value
        for path, value in before.pop(ATTRIBUTES, {}).items()
        if not any(is_within(path, one) for one in kept)
    }
    state = {
        path: carried(before[path], own)
        for path, own in after.items()
        if path in before and path not in kept and not (restarts and "optimizer" in path.split("."))
    }
    fresh = after.get(ATTRIBUTES, {})
    plain = {path: carried(value, fresh.get(path)) for path, value in plain.items()}
    restore({path: ledger.state[path] for path in state}, state)
    ledger.attributes().load_state_dict(plain, context.device)


def _earlier_names(earlier: Flat, flat: Flat) -> dict[str, str]:
    """For each weight that was trained before, its name then. A replaced one counts as given new values."""
    names = {weight: name for name, weight in earlier.parameters.items()}
    shapes, present = (
        dict(zip(earlier.parameters, earlier.shapes, strict=True)),
        set(flat.parameters.values()),
    )
    sources = {
        name: names.get(weight, None if earlier.parameters.get(name) in present else name)
        for name, weight in flat.parameters.items()
    }
    return {
        name: old for name, old in sources.items() if old and shapes.get(old) == flat.parameters[name].shape
    }
