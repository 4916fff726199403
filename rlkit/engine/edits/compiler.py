"""Running steps as fast as they can be run faithfully: compiled, traced again after a change, or eagerly."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from rlkit.backends import BackendName, Step, get_backend
from rlkit.backends.tracing import NESTING, nests_unchecked
from rlkit.core.errors import CompileError
from rlkit.core.objects import is_foreign
from rlkit.core.random import Stream
from rlkit.core.torch_modes import plain_torch
from rlkit.engine.edits.watch import Watch

# A trace takes as long as some hundreds of eager steps, so what keeps changing is better run eagerly.
_TRACES_AT_ONCE, _TIME_FOR_A_TRACE = 8, 1000


class CompiledStep:
    def __init__(self, function: Callable[[], None], stream: Stream, start: Callable[[], None]) -> None:
        self.function, self.stream, self._start = torch.no_grad()(function), stream, start
        self.run: Callable[[], None] = self.start_and_run
        self.built: Step | None = None
        self.follows_users_code = False
        """Whether an env may have run since the last `Compiler.check`."""

    def start_and_run(self) -> None:
        self._start()
        self.run()


class Compiler:
    """All of its steps run on one backend, and are traced again together.

    Args:
        parts: What the steps are made of, by path.
        time: Counts the calls or the envs' steps so far.
        must_compile: Whether a step that `backend` cannot run is an error, and not a reason to go eager.
        quiet: Whether that reason goes unsaid.
    """

    def __init__(
        self,
        backend: BackendName,
        parts: Callable[[], Mapping[str, Any]],
        time: Callable[[], int],
        must_compile: bool = False,
        quiet: bool = False,
    ) -> None:
        self._wanted, self._parts, self._time = backend, parts, time
        self._must_compile, self._quiet = must_compile, quiet
        self.backend = backend
        """What ran, or will run, the latest trace."""
        self.steps: dict[str, CompiledStep] = {}
        self.traces = 0
        """How often the steps have been built."""
        self._is_traced = self._is_ready = self._is_waiting = False
        self._watch: Watch | None = None
        self._paid_until = time() - _TRACES_AT_ONCE * _TIME_FOR_A_TRACE
        self._last_reason = ""

    def compile(self, path: str, function: Callable[[], None], stream: Stream) -> CompiledStep:
        self.steps[path] = CompiledStep(function, stream, self.prepare)
        self.forget()
        return self.steps[path]

    def forget(self) -> None:
        """Something that the steps were traced from has changed."""
        self._is_traced = self._is_ready = False
        self._watch = None
        for step in self.steps.values():
            step.run, step.built = step.start_and_run, None

    def check(self) -> None:
        """After a user's code has run."""
        if self._watch and self._watch.changed():
            self.forget()

    def trace(self) -> None:
        """Choose the backend, if that is still to do. Changes nothing in the parts."""
        if self._is_traced:
            return
        self._is_waiting = self._paid_until > self._time() and not self._must_compile
        if self._wanted == "eager":
            self._build("eager")
        elif self._is_waiting:
            self._go_eager(
                "What the steps read keeps changing. Keep it in a tensor, and change that in place."
            )
        else:
            now = self._time()
            self._paid_until = (
                max(self._paid_until, now - _TRACES_AT_ONCE * _TIME_FOR_A_TRACE) + _TIME_FOR_A_TRACE
            )
            self._attempt(self._trace_faithfully)

    def prepare(self) -> None:
        """Do the slow part of compiling, if it is still to do."""
        self.check()
        if self._is_ready:
            return
        self.trace()
        self._attempt(self._load)
        for step in self.steps.values():
            step.run = self._runner(step)
        self._is_ready = True

    def _trace_faithfully(self) -> None:
        roots = {**self._parts(), **{path: step.function.__wrapped__ for path, step in self.steps.items()}}  # type: ignore[attr-defined]
        before = Watch(roots)
        if name := before.reach.unrepeatable:
            raise CompileError(f"A traced method uses {name}, which compiled code would never call.")
        networks = [part for path, part in roots.items() if path.rpartition(".")[2] == "network"]
        if any(map(nests_unchecked, networks)):
            raise CompileError(NESTING)
        try:
            with plain_torch():
                self._build(self._wanted)
        finally:
            if name := before.undo():
                raise CompileError(f"A traced method changes {name}, which is not a tensor changed in place.")
        self._watch = Watch(roots, networks) if before.reach.has_foreign_code else None

    def _build(self, name: BackendName) -> None:
        backend = get_backend(name)
        for step in self.steps.values():
            step.built = backend.compile(step.function, step.stream)
        self.backend, self._is_traced, self.traces = name, True, self.traces + 1

    def _load(self) -> None:
        for step in self.steps.values():
            if step.built:
                step.built.prepare()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except CompileError as error:
            self.forget()
            if self._must_compile or self._wanted == "eager":
                raise
            self._go_eager(str(error))

    def _go_eager(self, reason: str) -> None:
        self._build("eager")
        if reason != self._last_reason and not self._quiet:
            self._last_reason = reason
            logging.getLogger("rlkit").warning("Running on the eager backend: %s", reason)

    def _runner(self, step: CompiledStep) -> Callable[[], None]:
        built, watch = step.built, self._watch
        assert built is not None
        run = built.run if self.backend == "numba" else partial(self._run_in_torch, step, built)
        if watch is None or not (step.follows_users_code or self._has_foreign_python()):
            return run
        changed = watch.values_changed

        def run_if_unchanged() -> None:
            if changed():
                self.forget()
                step.run()
            else:
                run()

        return run_if_unchanged

    def _has_foreign_python(self) -> bool:
        """Whether a part's own Python runs between any two steps."""
        methods = (
            getattr(part, name, None) for part in self._parts().values() for name in ("learn", "after_step")
        )
        return any(is_foreign(getattr(method, "__module__", "rlkit")) for method in methods)

    def _run_in_torch(self, step: CompiledStep, built: Step) -> None:
        if self._is_waiting and self._paid_until <= self._time():
            self.forget()
        elif self.backend == "eager":
            with plain_torch():
                built.run()
        else:
            with plain_torch():
                self._attempt(built.run)  # A capture comes after the first runs, and may still fail.
        if step.built is not built:
            step.run()
