"""Where runs are carried out on this machine."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

import loky

from rlkit.core.orphans import follow_parent
from rlkit.experiments.packed_run import PackedRun, carry_out_on_one_thread, carry_out_packed
from rlkit.experiments.run import Result

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
CRASHED = Result(error="its worker process died: a crash in native code, an exit, or a kill for memory")


class Pool(Protocol):
    def map(self, jobs: Sequence[PackedRun]) -> Iterator[tuple[PackedRun, Result]]:
        """Each job with its result, in the order in which they end."""

    def close(self) -> None:
        """Stop whatever still runs."""


class ThisProcess:
    """For a debugger, and for objects that cannot be pickled."""

    def map(self, jobs: Sequence[PackedRun]) -> Iterator[tuple[PackedRun, Result]]:
        return ((job, carry_out_on_one_thread(job.run)) for job in jobs)

    def close(self) -> None:
        pass


class Processes:
    """Workers that start when first needed, and live until `close`.

    Each has an executor of its own, because a death fails every future of the executor that it happens in.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._idle: list[loky.ProcessPoolExecutor] = []
        self._busy: dict[Future[Result], tuple[loky.ProcessPoolExecutor, PackedRun]] = {}

    def map(self, jobs: Sequence[PackedRun]) -> Iterator[tuple[PackedRun, Result]]:
        waiting = list(reversed(jobs))
        while waiting or self._busy:
            while waiting and len(self._busy) < self._count:
                self._start(waiting.pop())
            for future in wait(self._busy, return_when=FIRST_COMPLETED).done:
                worker, job = self._busy.pop(future)
                if isinstance(future.exception(), loky.BrokenProcessPool):
                    worker.shutdown(kill_workers=True)
                    yield job, CRASHED
                else:
                    self._idle.append(worker)
                    error = future.exception()
                    yield job, future.result() if error is None else Result.of_error(error)

    def _start(self, job: PackedRun) -> None:
        packed = job.pack()
        worker = self._idle.pop() if self._idle else _new_worker()
        try:
            self._busy[worker.submit(carry_out_packed, packed)] = worker, job
        except loky.BrokenProcessPool:  # It died while idle.
            self._start(job)

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
            worker.shutdown(kill_workers=True)
        self._idle, self._busy = [], {}


def _new_worker() -> loky.ProcessPoolExecutor:
    # Unlike multiprocessing, loky does not run the user's script again, so that needs no `__main__` guard.
    return loky.ProcessPoolExecutor(1, initializer=follow_parent, initargs=(os.getpid(),), env=ONE_THREAD)
