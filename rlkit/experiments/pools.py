"""Where runs are carried out on this machine."""

import logging
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

import loky

from rlkit.core.errors import TooLargeError
from rlkit.core.memory import Crowded, gigabytes
from rlkit.core.orphans import follow_parent
from rlkit.experiments.packed_run import Packer, carry_out_on_one_thread, carry_out_packed
from rlkit.experiments.room import Room
from rlkit.experiments.run import Result, Run

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
CRASHED = Result(error="its worker process died: a crash in native code, an exit, or a kill for memory")
_WAKE_SECONDS = 0.5
"""On Windows, Ctrl-C does not end a wait."""


class Pool(Protocol):
    def map(self, runs: Mapping[str, Run]) -> Iterator[tuple[str, Result]]:
        """Each run's key with its result, in the order in which they end."""

    def close(self) -> None:
        """Stop whatever still runs."""


class ThisProcess:
    """For a debugger, and for objects that cannot be pickled."""

    def map(self, runs: Mapping[str, Run]) -> Iterator[tuple[str, Result]]:
        return ((key, carry_out_on_one_thread(run)) for key, run in runs.items())

    def close(self) -> None:
        pass


class Processes:
    """Workers that start when first needed, and live until `close`. By default, as many as there is room for.

    Each has an executor of its own, because a death fails every future of the executor that it happens in.
    """

    def __init__(self, count: int | None) -> None:
        self._count, self._is_fixed = count or loky.cpu_count(), count is not None
        self._room: Room | None = None
        self._idle: list[loky.ProcessPoolExecutor] = []
        self._busy: dict[Future[Result], tuple[loky.ProcessPoolExecutor, str]] = {}

    def map(self, runs: Mapping[str, Run]) -> Iterator[tuple[str, Result]]:
        room = self._room = self._room or Room(next(iter(runs.values())).procedure.device)
        packer, waiting, most = Packer(), list(runs)[::-1], max(len(runs), len(self._idle))
        for kind in room.memory:
            self._make_room(room, kind, 0, most)
        while waiting or self._busy:
            while waiting and len(self._busy) < self._count:
                self._start(room, key := waiting.pop(), packer.pack(runs[key]), min(most, self._count))
            for future in wait(self._busy, _WAKE_SECONDS, FIRST_COMPLETED).done:
                (worker, key), error = self._busy.pop(future), future.exception()
                if isinstance(error, loky.BrokenProcessPool):
                    worker.shutdown(kill_workers=True)
                    yield key, CRASHED
                    continue
                self._idle.append(worker)
                if isinstance(error, Crowded):
                    self._make_room(room, error.args[0], error.args[1], most)
                    waiting.append(key)
                else:
                    yield key, future.result() if error is None else Result.of_error(error)
            while self._idle and len(self._idle) + len(self._busy) > self._count:
                self._idle.pop().shutdown(kill_workers=True)

    def _make_room(self, room: Room, kind: str, size: int, most: int) -> None:
        if (fitting := room.workers_for(kind, size)) >= (count := min(most, self._count)):
            return
        place = "the GPU" if kind == "cuda" else "the machine or container"
        problem = f"the {gigabytes(room.memory[kind])} of {place} cannot hold {count} workers"
        problem += f" with {gigabytes(size)} for each run" * bool(size)
        if self._is_fixed:
            raise TooLargeError(f"{problem}. Leave workers out, for as many as fit, or lower buffer.capacity")
        logging.getLogger("rlkit").warning("Running %d at a time: %s.", fitting, problem)
        self._count = fitting

    def _start(self, room: Room, key: str, packed: bytes, beside: int) -> None:
        worker = self._idle.pop() if self._idle else _new_worker(room.environment)
        try:
            self._busy[worker.submit(carry_out_packed, packed, room.crowding(beside))] = worker, key
        except loky.BrokenProcessPool:  # It died while idle.
            self._start(room, key, packed, beside)

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
            worker.shutdown(kill_workers=True)
        self._idle, self._busy = [], {}


def _new_worker(environment: dict[str, str]) -> loky.ProcessPoolExecutor:
    # Unlike multiprocessing, loky does not run the user's script again, so that needs no `__main__` guard.
    return loky.ProcessPoolExecutor(
        1, initializer=follow_parent, initargs=(os.getpid(),), env=ONE_THREAD | environment
    )
