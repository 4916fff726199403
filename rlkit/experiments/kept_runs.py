"""The results of runs on disk, and when a later call may take them.

Nothing can tell all that a run's code depends on. So a call takes earlier runs only if it is told to, or if
it is the very command that was cut short, and no file that was imported has changed since.
"""

import hashlib
import inspect
import itertools
import json
import logging
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError

from rlkit.core.errors import SpecError
from rlkit.core.objects import SCALARS
from rlkit.envs.resuming.checksums import checksum
from rlkit.experiments.document import write_text
from rlkit.experiments.run import Result, Run

log = logging.getLogger("rlkit")
_KEY_LENGTH = 32
_TABLES = ("summary", "pairs", "thresholds", "runs", "curves", "trials")
_PRODUCTS = ("report.md", "curves.png", "best.yaml", *(f"{name}.csv" for name in _TABLES))


def key_of(run: Run) -> str:
    """A digest of what was asked for. A function counts by its name and settings, not by its code."""
    facts = [run.names, run.seed, run.floors, run.versions, repr(replace(run.procedure, probe=None))]
    facts += map(_described, (run.spec, run.procedure.probe))
    for recipe in (run.task.env, run.task.eval_env):
        facts += map(_described, (recipe.env, *recipe.wrappers, *itertools.chain(*recipe.kwargs.items())))
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:_KEY_LENGTH]


def _described(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return getattr(value, "__qualname__", None), checksum(value), _settings_of(value)


def _settings_of(function: Any) -> list[str]:
    """The numbers and text that a function takes from around it, as `lambda: Shop(price)` does."""
    if not isinstance(function, FunctionType):
        return []
    with suppress(ValueError):  # A cell that is still empty.
        around = inspect.getclosurevars(function)
        named = sorted({**around.globals, **around.nonlocals}.items())
        values = [*(value for _, value in named), *(function.__defaults__ or ())]
        return [repr(value) for value in values if isinstance(value, SCALARS)]
    return []


def loaded_files() -> list[str]:
    """Of every module that this process has imported."""
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)  # Wakes none.
    return [file for file in files if isinstance(file, str)]


def _stamp_of(file: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_mtime_ns, status.st_size
    return None


class _Unfinished(BaseModel):
    """What a call leaves on disk until it has ended."""

    command: str
    began: int
    stamps: dict[str, tuple[int, int] | None] = {}

    def changed_file(self) -> str | None:
        for file, stamp in self.stamps.items():
            if stamp != _stamp_of(file) or (stamp and stamp[0] > self.began):
                return file
        return None


class KeptRuns:
    """Keeps each result in `folder/runs/KEY.json` the moment that it arrives."""

    _calls_ended: ClassVar[int] = 0

    def __init__(self, folder: Path, reuse: bool | None) -> None:
        if not isinstance(reuse, bool | None):
            raise SpecError(f"reuse must be True, False or None, not {reuse!r}")
        self._runs, self._note = folder / "runs", folder / ".unfinished.json"
        try:
            self._runs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SpecError(f"cannot use {folder} as the output folder: {error.strerror}") from None
        self._results: dict[str, Result] = {}
        command = self._command() if reuse is None else None
        earlier = self._unfinished(command) if reuse is None else None
        self._reuses, self._owns_note = bool(reuse or earlier), bool(earlier)
        self._own = earlier or (_Unfinished(command=command, began=time.time_ns()) if command else None)

    def _command(self) -> str | None:
        """What tells this call from any other. None in a notebook or a prompt, whose code is in no file."""
        if hasattr(sys, "ps1") or not (hasattr(sys.modules["__main__"], "__file__") or "-c" in sys.orig_argv):
            return None
        call = [sys.orig_argv[1:], os.getcwd(), self._calls_ended]
        return hashlib.sha256(json.dumps(call).encode()).hexdigest()

    def _unfinished(self, command: str | None) -> _Unfinished | None:
        try:
            note = _Unfinished.model_validate(json.loads(self._note.read_bytes()))
        except (OSError, ValueError):
            return None
        if note.command != command:
            doubt = "it was another command"
        elif file := note.changed_file():
            doubt = f"{file} has changed"
        else:
            log.warning(
                "Finishing the call that was cut short in %s. If data that its runs read has changed, "
                "start again with --no-reuse (reuse=False).",
                self._runs.parent,
            )
            return note
        log.warning(
            "Starting afresh: a call was cut short in %s, but %s. To take its runs anyway, stop now and add "
            "--reuse (reuse=True).",
            self._runs.parent,
            doubt,
        )
        return None

    def find(self, key: str) -> Result | None:
        """A result that running again would only repeat."""
        result = self._results.get(key)
        if result is None and self._reuses:
            with suppress(FileNotFoundError, ValidationError):
                result = Result.model_validate_json((self._runs / f"{key}.json").read_bytes())
        return result if result and result.is_final and (result.returns or result.error) else None

    def add(self, key: str, result: Result) -> Result:
        if not self._owns_note:  # Not sooner, so that a call that is stopped at once changes nothing.
            self._note.unlink(missing_ok=True)
            self._owns_note = True
            if not self._reuses:
                self._set_aside()
        if self._own and (new := {*loaded_files(), *result.files} - self._own.stamps.keys()):
            self._own.stamps.update({file: _stamp_of(file) for file in new})
            write_text(self._note, json.dumps(self._own.model_dump()))
        self._results[key] = result = result.model_copy(update={"files": []})
        write_text(self._runs / f"{key}.json", result.model_dump_json())
        return result

    def _set_aside(self) -> None:
        """So that nothing is lost, and a later reuse cannot mix runs from before and after a change."""
        folder = self._runs.parent
        if runs := list(self._runs.glob("[0-9a-f]" * _KEY_LENGTH + ".json")):
            numbered = (folder / f"earlier-{number}" for number in itertools.count(1))
            aside = next(place for place in numbered if not place.exists())
            (aside / self._runs.name).mkdir(parents=True, exist_ok=True)
            for file in (*runs, *(folder / name for name in _PRODUCTS)):
                with suppress(FileNotFoundError, PermissionError):  # Absent, or open in a spreadsheet.
                    file.replace(aside / file.relative_to(folder))

    def end(self) -> None:
        KeptRuns._calls_ended += 1
        if self._owns_note:
            self._note.unlink(missing_ok=True)
