"""Telling an env that a function has just made from one that the user already had, and still owns."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def noting_new_objects() -> Iterator[set[int]]:
    """The ids of the objects made in the block: those that pass through the youngest generation."""
    ids, process = set[int](), os.getpid()

    def note(phase: str = "start", _: Any = None) -> None:
        if phase == "start" and os.getpid() == process:  # A forked worker keeps the callback for good.
            ids.update(map(id, gc.get_objects(0)))

    gc.collect(0)
    gc.callbacks.append(note)
    try:
        yield ids
        note()
    finally:
        gc.callbacks.remove(note)
