"""Getting the results of runs: from the folder of finished ones, or else from a pool."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rlkit.core.arguments import require_count, require_path
from rlkit.core.errors import SpecError
from rlkit.experiments.cluster import Cluster
from rlkit.experiments.kept_runs import KeptRuns, key_of
from rlkit.experiments.pools import Pool, Processes, ThisProcess
from rlkit.experiments.run import Result, Run

_MAX_NOTICES = 5


class Runner:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        reuse: bool | None,
        workers: int | None,
        ray: str | None,
        progress_bar: bool,
    ) -> None:
        self.folder, self._pool = Path(require_path("out", folder)), _choose_pool(workers, ray)
        self._kept = KeptRuns(self.folder, reuse)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("runs ({task.fields[kept]} kept from before, {task.fields[failed]} failed)"),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            disable=not progress_bar,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._counts = {"total": 0, "completed": 0, "kept": 0, "failed": 0}
        self._bar = self._progress.add_task("", total=None, kept=0, failed=0)
        self._notices: set[str] = set()

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._pool.close()
        if not self._progress.disable:
            self._progress.stop()
        if isinstance(error, Exception | None):  # Ctrl-C only cuts it short.
            self._kept.end()

    def results(self, runs: Sequence[Run], activity: str) -> list[Result]:
        """In the order of `runs`. Runs that are the same are carried out once."""
        keys = list(map(key_of, runs))
        distinct = dict(zip(keys, runs, strict=True))
        found = {key: result for key in distinct if (result := self._kept.find(key))}
        self._count(activity, total=len(distinct), kept=len(found))
        for result in found.values():
            self._announce(activity, result)
        if missing := {key: run for key, run in distinct.items() if key not in found}:
            for key, result in self._pool.map(missing):
                found[key] = self._kept.add(key, result)
                self._announce(activity, result)
        return [found[key] for key in keys]

    def _announce(self, activity: str, result: Result) -> None:
        self._count(activity, completed=1, failed=result.error is not None)
        for notice in result.notices:
            kind = re.sub(r"[-\d.,]+", "", notice)  # Runs say the same with their own numbers.
            if kind not in self._notices and len(self._notices) < _MAX_NOTICES:
                self._notices.add(kind)
                logging.getLogger("rlkit").warning("%s", notice)

    def _count(self, activity: str, **more: int) -> None:
        counts: dict[str, Any] = {name: count + more.get(name, 0) for name, count in self._counts.items()}
        self._counts = counts
        self._progress.update(self._bar, description=activity, **counts)


def _choose_pool(workers: int | None, ray: str | None) -> Pool:
    if ray is not None:
        if workers is not None:
            raise SpecError("give workers or ray, not both: a Ray cluster uses every CPU that it has")
        return Cluster(ray)
    count = None if workers is None else require_count("workers", workers)
    return ThisProcess() if count == 0 else Processes(count)
