"""Large loops on torch's own threads. One thread computes each output, so their number changes no bit."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from time import perf_counter

import torch

from rlkit.backends.native.table import Table

_FIRST_RUNS_ALONE = 3
_CREDIT, _MOST_CREDIT = 0.005, 0.05
"""The seconds that threads may lose before they are dropped: at first, and after they have saved as much."""
_SHORTEST_REST, _LONGEST_REST = 0.05, 2.0


@cache
def _parallel_for() -> int:
    """The address of a function in torch's stable C interface."""
    if hasattr(os, "register_at_fork"):  # Once its threads have run, OpenMP hangs in a forked process.
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    library = next((Path(torch.__file__).parent / "lib").glob("*torch_cpu.[sd]*"), torch._C.__file__)
    return ctypes.cast(ctypes.CDLL(str(library)).torch_parallel_for, ctypes.c_void_p).value or 0


class Governor:
    """Runs a step with threads for as long as they save time.

    Where other work has the cores, threads wait for each other and are many times slower than one.
    """

    def __init__(self, run: Callable[[], None], tables: Sequence[Table]) -> None:
        self._run, self._tables, self._address = run, tables, _parallel_for()
        self._alone: list[float] = []
        """The seconds of the latest runs on one thread."""
        self._usual = self._credit = self._rest_ends = 0.0
        self._rest, self._is_threaded = _SHORTEST_REST, False

    def __call__(self) -> None:
        start = perf_counter()
        self._run()
        end = perf_counter()
        if not self._is_threaded:
            self._alone = [*self._alone[1 - _FIRST_RUNS_ALONE :], end - start]
            if len(self._alone) == _FIRST_RUNS_ALONE and end > self._rest_ends:
                self._usual, self._credit = min(self._alone), _CREDIT
                self._use_threads(True)
            return
        self._credit += self._usual - (end - start)
        if self._credit > _MOST_CREDIT + self._usual:
            self._credit, self._rest = _MOST_CREDIT + self._usual, _SHORTEST_REST
        elif self._credit < 0:
            self._rest_ends, self._rest = end + self._rest, min(2 * self._rest, _LONGEST_REST)
            self._use_threads(False)

    def _use_threads(self, is_threaded: bool) -> None:
        self._is_threaded = is_threaded
        for table in self._tables:
            table.set_parallel_for(self._address * is_threaded)
