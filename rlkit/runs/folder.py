"""A run's files, and who may write them."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from rlkit.core.errors import RlkitError
from rlkit.core.files import OPEN_FILES_ARE_LOCKED, atomic_write
from rlkit.runs.csv_logs import EPISODES, EVALUATIONS, History, read_log, waiting_rows_of
from rlkit.runs.errors import RunError, RunExistsError, accessing
from rlkit.runs.plan import Plan
from rlkit.specs.files import explain

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent
    from rlkit.engine import AgentSpec

_MAX_PLAN_BYTES = 16 * 2**20
"""More than any command line holds."""


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.plan = self.path / "run.json"
        self.spec = self.path / "spec.yaml"
        self.checkpoint = self.path / "agent.rlkit"
        self.best = self.path / "best.rlkit"
        self.episodes = self.path / "episodes.csv"
        self.evaluations = self.path / "evaluations.csv"
        self.curve = self.path / "curve.png"
        self.tensorboard = self.path / "tensorboard"
        self._products = [self.checkpoint, self.best, self.episodes, self.evaluations, self.curve, self.spec]
        self._products += map(waiting_rows_of, (self.episodes, self.evaluations))
        self._lock = self.path / ".lock"
        self._made = [folder for folder in (self.path, *self.path.parents) if not os.path.lexists(folder)]
        """The folders that a run which fails to start must not leave behind, innermost first."""

    @classmethod
    def fresh(cls, parent: Path, env: str) -> Self:
        """A new, empty folder, such as `runs/CartPole-v1-3`. Two processes never get the same one."""
        stem = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2])[:100].strip(".-")
        with accessing("write", parent):
            for number in itertools.count(1):
                folder = cls(parent / f"{stem}-{number}")
                parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    folder.path.mkdir()
                    break
        return folder

    def read_plan(self) -> Plan:
        if not self.plan.is_file():
            reason = f"it holds no {self.plan.name}" if self.path.exists() else "it does not exist"
            raise RunError(f"{self.path} is not a run folder: {reason}")
        with accessing("read", self.plan), self.plan.open("rb") as file:
            text = file.read(_MAX_PLAN_BYTES)
        try:
            return Plan.model_validate(json.loads(text))
        except (ValueError, RecursionError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else f"it is not JSON ({error})"
            raise RunError(f"{self.plan} does not describe a run: {problem!s:.1000}") from None

    def read_history(self) -> History:
        evaluations = read_log(self.evaluations, EVALUATIONS) if self.evaluations.exists() else None
        return History(read_log(self.episodes, EPISODES), evaluations)

    def write_plan(self, plan: Plan) -> None:
        _write(self.plan, json.dumps(plan.model_dump(), indent=2) + "\n")

    def write_spec(self, agent: "Agent") -> None:
        _write(self.spec, agent.spec.to_yaml())

    def holds_spec(self, spec: "AgentSpec") -> bool:
        """A file that an earlier version wrote lacks the newer fields, and still means the same."""
        from rlkit.agent.spec import load_spec

        with suppress(RlkitError, ValueError):
            return load_spec(self.spec) == spec
        return False

    def require_vacant(self, overwrite: bool) -> None:
        """Refuse a folder in which a new run would replace anything but, if asked to, an earlier run."""
        if self.plan.exists():
            self.read_plan()
            if not overwrite:
                raise RunExistsError(f"{self.path} already holds a run.")
        elif taken := [file for file in self._products if os.path.lexists(file)]:
            raise RunError(
                f"{taken[0]} is not part of a run, and would be lost. Move it, or use another folder"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when the process ends, however it does."""
        lock = FileLock(self._lock, blocking=False)
        with accessing("write", self.path):
            try:
                lock.acquire()
            except Timeout:
                raise RunError(f"another process is training in {self.path}. Stop it first") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def started(self, agent: "Agent", plan: Plan, overwrite: bool = False) -> Iterator[None]:
        """Lock the folder and begin a run in it. An earlier run goes only once the new agent is on disk."""
        staged = self.path / f".new-{self.checkpoint.name}"
        with ExitStack() as held:
            with ExitStack() as on_failure, accessing("write", self.path):
                on_failure.callback(self._clear_away)
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(self.locked())
                self.require_vacant(overwrite)
                if not self.plan.exists():
                    on_failure.callback(self._lock.unlink, missing_ok=True)
                    if OPEN_FILES_ARE_LOCKED:
                        on_failure.callback(held.close)
                on_failure.callback(staged.unlink, missing_ok=True)
                agent.save(staged)
                earlier_logs = self.tensorboard.glob("events.out.tfevents.*") if self.plan.exists() else ()
                for file in (*self._products, *earlier_logs):
                    file.unlink(missing_ok=True)
                self.write_plan(plan)
                staged.replace(self.checkpoint)
                on_failure.pop_all()
            self.write_spec(agent)
            yield

    def _clear_away(self) -> None:
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()


def _write(path: Path, text: str) -> None:
    with accessing("write", path), atomic_write(path) as file:
        file.write(text.encode())
