"""Getting the results of runs: from the folder of finished ones, or else from a pool."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import loky
from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rlkit.core.arguments import require_count
from rlkit.core.errors import SpecError
from rlkit.experiments.cluster import Cluster
from rlkit.experiments.document import write_text
from rlkit.experiments.packed_run import PackedRun
from rlkit.experiments.pools import Pool, Processes, ThisProcess
from rlkit.experiments.run import Result, Run

_MAX_NOTICES = 5


class Runner:
    """Keeps each result in `folder/runs/KEY.json` the moment that it arrives."""

    def __init__(
        self, folder: str | os.PathLike[str], workers: int | None, ray: str | None, progress_bar: bool
    ) -> None:
        self.folder, self._pool = Path(folder), _choose_pool(workers, ray)
        self._kept = self.folder / "runs"
        try:
            self._kept.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SpecError(f"cannot use {folder} as the output folder: {error.strerror}") from None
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

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        if not self._progress.disable:
            self._progress.stop()

    def results(self, runs: Sequence[Run], activity: str) -> list[Result]:
        """In the order of `runs`. Runs that are the same are carried out once."""
        jobs = [PackedRun(run) for run in runs]
        distinct = {job.key: job for job in jobs}
        found = {key: result for key in distinct if (result := self._read(key))}
        self._count(activity, total=len(distinct), kept=len(found))
        for result in found.values():
            self._announce(activity, result)
        if missing := [job for key, job in distinct.items() if key not in found]:
            for job, result in self._pool.map(missing):
                found[job.key] = result
                write_text(self._path(job.key), result.model_dump_json())
                self._announce(activity, result)
        return [found[job.key] for job in jobs]

    def _path(self, key: str) -> Path:
        return self._kept / f"{key}.json"

    def _read(self, key: str) -> Result | None:
        try:
            result = Result.model_validate_json(self._path(key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        return result if result.is_final and (result.returns or result.error) else None

    def _announce(self, activity: str, result: Result) -> None:
        self._count(activity, completed=1, failed=result.error is not None)
        for notice in result.notices:
            if notice not in self._notices and len(self._notices) < _MAX_NOTICES:
                self._notices.add(notice)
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
    count = loky.cpu_count() if workers is None else require_count("workers", workers)
    return Processes(count) if count else ThisProcess()
