"""Drives envs in worker processes. Gymnasium's async env runs them, and each steps its share as a list.

So the steps, the guards and the resume are those of the same envs in this process, bit for bit.
"""

import gc
import os
import signal
import traceback
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from multiprocessing.util import Finalize
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv

from rlkit.core.errors import EnvError
from rlkit.core.orphans import follow_parent
from rlkit.core.state import unstorable_in
from rlkit.envs.drivers.driver import Driver, MaskSource, Purpose
from rlkit.envs.record import StepRecord
from rlkit.envs.spaces.guards import Violation
from rlkit.envs.spaces.spaces import Spaces

MAX_WORKERS = 1024


def _results(record: StepRecord, rows: slice) -> list[memoryview]:
    """The memory of all that a step writes for some envs."""
    arrays = record.arrays
    states = [array for side in (arrays.now, arrays.after) for array in (*side.arrays.values(), side.mask)]
    steps = [arrays.reward, arrays.terminated, arrays.truncated, arrays.first, record.returns, record.lengths]
    return [array[rows].data.cast("B") for array in (*states, *steps)]


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    """Its numbers, text and arrays. Any other object might end the worker as it is pickled."""
    return {key: value for key, value in info.items() if not unstorable_in({key: value})}


class _Worker(gymnasium.Env):
    """Each method is called in every worker with the same arguments, of which it takes its own rows."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, make: Callable[[int], Driver], rows: slice) -> None:
        self._make, self._rows = make, rows
        self._driver: Any = None

    def serve(self, method: str, *arguments: Any) -> Any:
        """An error is returned, as Gymnasium would end a worker that raised it."""
        try:
            return getattr(self, method)(*arguments)
        except Exception as error:
            if isinstance(error, Violation) and error.row is not None:
                error.row += self._rows.start
            elif not isinstance(error, EnvError):
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            return error

    def open(self, parent: int) -> Any:
        follow_parent(parent)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Sent to a whole job, it must leave time to save.
        torch.set_num_threads(1)
        # A fork has its parent's global generators, and so would every other worker.
        np.random.seed()
        torch.default_generator.seed()
        self._driver = self._make(self._rows.stop - self._rows.start)
        if not isinstance(self._driver.source, gymnasium.Env):
            raise EnvError("with env_workers, the function must make one env, not a vector env")
        return self._driver.facts

    def attach(self, spaces: Spaces, purpose: Purpose) -> None:
        self._record = StepRecord(spaces, self._driver.facts.n_envs)
        self._memory = _results(self._record, slice(None))
        self._driver.attach(self._record, purpose)

    def _report(self) -> Any:
        finished = [
            (
                episode._replace(env=episode.env + self._rows.start),
                _sendable(self._record.last_infos[episode.env]),
            )
            for episode in self._record.finished
        ]
        self._record.finished.clear()
        return b"".join(self._memory), finished, self._driver.mask_source

    def start(self, seed: int | None) -> Any:
        self._driver.reset(None if seed is None else seed + self._rows.start)
        return self._report()

    def advance(self, actions: list[int]) -> Any:
        self._record.arrays.action[:] = actions[self._rows]
        self._driver.step()
        return self._report()

    def members(self) -> Any:
        return self._driver.state_dict()["members"]

    def decline(self, members: list[Any]) -> Any:
        return self._driver.decline({"members": members[self._rows]})

    def restore(self, members: list[Any], place: dict[str, Any]) -> Any:
        self._record.load_state_dict(place, self._rows)
        self._driver.restore({"members": members[self._rows]})
        return self._report()

    def close(self) -> None:
        if self._driver:
            self._driver.close()


class WorkerDriver:
    infos = None

    def __init__(self, make: Callable[[int], Driver], n_envs: int, workers: int) -> None:
        self._shares = [slice(*ends) for ends in pairwise(n_envs * k // workers for k in range(workers + 1))]
        gc.freeze()  # A forked worker must not collect this process's garbage, which may own threads.
        try:
            makers: Any = [partial(_Worker, make, rows) for rows in self._shares]
            self.source = AsyncVectorEnv(makers, shared_memory=False)
        finally:
            gc.unfreeze()
        # Before multiprocessing's own ending, which sends SIGTERM and waits.
        self.close = Finalize(self, self.source.close, exitpriority=0)
        try:
            self.facts = self._ask("open", os.getpid())[0]._replace(n_envs=n_envs)
        except BaseException:
            self.close()
            raise
        self.mask_source: MaskSource = None
        self.last = [False] * n_envs

    def _ask(self, method: str, *arguments: Any) -> tuple[Any, ...]:
        if self.source.closed:
            raise EnvError("the env's workers have ended. Save the agent, and load it to start new ones")
        try:
            answers = self.source.call("serve", method, *arguments)
        except BaseException as error:  # Their answers would now come out of turn.
            for process in self.source.processes:
                process.kill()
            self.source.closed = True
            if isinstance(error, EOFError | ConnectionError):
                raise EnvError("an env's worker has died: a crash, an exit, or a kill for memory") from None
            raise
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def attach(self, record: StepRecord, purpose: Purpose) -> None:
        self._record, self._memory = record, [_results(record, rows) for rows in self._shares]
        self._ask("attach", record.spaces, purpose)

    def _take(self, reports: tuple[Any, ...]) -> None:
        for places, (data, finished, masks) in zip(self._memory, reports, strict=True):
            start, self.mask_source = 0, masks
            for place in places:
                place[:] = data[start : (start := start + len(place))]
            for episode, info in finished:
                self._record.finished.append(episode)
                self._record.last_infos[episode.env] = info

    def reset(self, seed: int | None) -> None:
        self._take(self._ask("start", seed))

    def step(self) -> int:
        self._take(self._ask("advance", self._record.arrays.action.tolist()))
        return self.facts.n_envs

    def state_dict(self) -> dict[str, Any]:
        return {"members": [member for share in self._ask("members") for member in share]}

    def decline(self, state: dict[str, Any]) -> str | None:
        return next(filter(None, self._ask("decline", state["members"])), None)

    def restore(self, state: dict[str, Any]) -> None:
        self._take(self._ask("restore", state["members"], self._record.state_dict()))

    def observation(self, env: int) -> Any:
        raise NotImplementedError("workers only train")

    def render(self) -> Any:
        raise NotImplementedError("workers only train")
