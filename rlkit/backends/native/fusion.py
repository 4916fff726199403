"""Fewer loops and less memory traffic, with the same results."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from rlkit.backends.native.expr import Buffer, Place, Rewrite
from rlkit.backends.native.graph import Statement
from rlkit.backends.native.loop import Loop, Store, split_index

_LARGEST = 160
"""Nodes in one loop. Without a limit, a long Python loop would become one huge expression."""
_LARGEST_EPILOGUE = 12
"""Nodes that follow a matrix product. They are repeated for each register of its tile."""
_HOIST_REACH, _SINK_REACH = 150, 12
_SMALL = 64
"""Points in a loop too short for its memory layout to matter."""


def fuse(statements: list[Statement]) -> list[Statement]:
    """Nothing moves past a call of torch."""
    writers = Counter(buffer for statement in statements for buffer in statement.written)
    needed: set[Buffer] = set()
    runs: list[list[Any]] = []
    for is_loop, run in groupby(reversed(statements), lambda statement: isinstance(statement, Loop)):
        runs.append(list(run)[::-1])
        if is_loop:
            joined: list[Loop] = []
            for loop in _inline(runs[-1], writers, needed):
                _append(joined, loop.merged)
            runs[-1] = _without_unread(joined, set(needed))
        needed.update(buffer for statement in runs[-1] for buffer in statement.buffers)
    return [statement for run in reversed(runs) for statement in run]


def _is_strided(loop: Loop) -> bool:
    loop = loop.merged
    accesses = loop.reads + loop.writes
    return math.prod(loop.sizes) > _SMALL and any(a.place.at.stride(loop.rank - 1) > 1 for a in accesses)


def _inline(loops: list[Loop], writers: Counter[Buffer], needed: set[Buffer]) -> list[Loop]:
    """Computes temporaries where they are read, last loop first. Later loops read the `needed` ones."""

    def is_temporary(buffer: Buffer) -> bool:
        return buffer.storage is None and writers[buffer] == 1

    mutations = [i for i, loop in enumerate(loops) if not is_temporary(loop.stores[0].place.buffer)]
    kept: dict[int, Loop] = {}
    readers: dict[Buffer, set[int]] = defaultdict(set)
    for i, loop in reversed(list(enumerate(loops))):
        buffer = loop.stores[0].place.buffer
        pointwise = is_temporary(buffer) and not loop.reduction and not loop.pinned
        if pointwise and ((len(readers[buffer]) == 1 and buffer not in needed) or _is_free(loop)):
            for j in sorted(readers[buffer]):
                between = (loops[k] for k in mutations[bisect(mutations, i) : bisect(mutations, j - 1)])
                if not _is_overwritten(loop, between) and (result := _inlined(loop, kept[j])):
                    kept[j] = result
                    readers[buffer].remove(j)
                    for access in loop.reads:
                        readers[access.place.buffer].add(j)
        if buffer.storage is not None or readers[buffer] or buffer in needed:
            kept[i] = loop
            for access in loop.reads:
                readers[access.place.buffer].add(i)
    return list(reversed(kept.values()))


def _is_free(loop: Loop) -> bool:
    """Whether computing its value costs no more than reading it."""
    if len(loop.nodes) == 1:
        return not _is_strided(loop)
    # Such as all differences of two rows: far more is written than read.
    written = loop.writes[0].high - loop.writes[0].low
    expands = written > 8 * sum(read.high - read.low for read in loop.reads)
    return expands and len(loop.nodes) == 3 and loop.nodes[0].op in ("add", "sub", "mul", "lt", "le")


def _is_duplicate(loop: Loop) -> bool:
    """Whether it copies a block of memory as it is, so that even a product can read the original."""
    place, value = loop.merged.stores[0]
    return value.op == "load" and value.data.at.terms == place.at.terms


def _is_overwritten(producer: Loop, later: Iterable[Loop]) -> bool:
    return any(write.overlaps(read) for loop in later for write in loop.writes for read in producer.reads)


def _inlined(producer: Loop, reader: Loop) -> Loop | None:
    target = producer.stores[0].place
    places = [access.place for access in reader.reads if access.place.buffer is target.buffer]
    repeats_work = len(places) * math.prod(reader.sizes) > math.prod(producer.sizes)
    too_large = len(reader.nodes) + len(places) * len(producer.nodes) > _LARGEST
    if (repeats_work or too_large) and not _is_free(producer):
        return None
    if reader.reduction and ((reader.pinned and not _is_duplicate(producer)) or _is_strided(producer)):
        return None
    values = {}
    for place in places:
        coordinates = split_index(place.at, reader.sizes, producer.merged.sizes)
        if coordinates is None or place.dtype != target.dtype:
            return None
        values[place] = Rewrite(coordinates)(producer.merged.stores[0].value)
    result = reader.rewritten(Rewrite(values=values))
    written = result.writes[0]
    reads_own_output = any(written.overlaps(read) and read.place != written.place for read in result.reads)
    return None if reads_own_output else result


def _append(loops: list[Loop], loop: Loop) -> None:
    """Joins `loop` to an earlier one if either can move next to the other, and else puts it last."""
    can_hoist = True
    for distance in range(1, min(len(loops), _HOIST_REACH) + 1):
        if loop.reduction or loop.scatters or loop.pinned or (not can_hoist and distance > _SINK_REACH):
            break
        earlier = loops[-distance]
        if result := _joined(earlier, loop):
            if can_hoist:
                loops[-distance] = result
                return
            if not any(earlier.hazards(other) for other in loops[len(loops) - distance + 1 :]):
                del loops[-distance]
                _append(loops, result)
                return
        can_hoist = can_hoist and not earlier.hazards(loop)
    loops.append(loop)


def _joined(first: Loop, second: Loop) -> Loop | None:
    """One loop that does both at each point, if that is right and worthwhile."""
    shape = first.sizes[: first.rank]
    if math.prod(shape) != math.prod(second.sizes) or first.scatters:
        return None
    if (first.reduction.running if first.reduction else first.pinned) or not first.hazards(second):
        return None
    if len(first.store_nodes) + len(second.nodes) > (_LARGEST_EPILOGUE if first.pinned else _LARGEST):
        return None
    if _is_strided(second) and (first.reduction or not _is_strided(first)):
        return None
    aligned = second.reshaped(shape)
    if aligned is None and not first.reduction and (widened := first.reshaped(second.sizes)):
        first, aligned = widened, second
    if aligned is None or any(
        a != b and not _are_apart(a, b, aligned.sizes) for a, b in first.hazards(aligned)
    ):
        return None
    stores: dict = dict(first.stores)
    stores |= aligned.rewritten(Rewrite(values=dict(first.stores))).stores
    return Loop(first.sizes, tuple(Store(*store) for store in stores.items()), first.reduction, first.pinned)


def _are_apart(a: Place, b: Place, sizes: tuple[int, ...]) -> bool:
    """Whether they are different columns of the same rows, as the gates of a recurrent cell are."""
    if (a.buffer, a.dtype, a.at.terms) != (b.buffer, b.dtype, b.at.terms) or a.at.lookups or not a.at.terms:
        return False
    *inner, (_, row) = sorted(a.at.terms, key=lambda term: abs(term[1]))
    if any(axis >= len(sizes) for axis, _ in inner):
        return False
    width = sum((sizes[axis] - 1) * abs(stride) for axis, stride in inner)
    return width < (a.at.offset - b.at.offset) % abs(row) < abs(row) - width


def _without_unread(loops: list[Loop], read: set[Buffer]) -> list[Loop]:
    kept = []
    for loop in reversed(loops):
        stores = tuple(s for s in loop.stores if s.place.buffer.storage is not None or s.place.buffer in read)
        if stores:
            kept.append(Loop(loop.sizes, stores, loop.reduction, loop.pinned).merged)
            read.update(access.place.buffer for access in kept[-1].reads)
    return kept[::-1]
