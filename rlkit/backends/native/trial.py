"""The check against eager torch that the compiler must pass on each kind of CPU, system and torch."""

import os
import pickle
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from rlkit.backends.eager import EagerBackend
from rlkit.backends.native import jit, target
from rlkit.backends.native.cache import cached
from rlkit.backends.native.program import Program
from rlkit.backends.native.table import StepError
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream

Lower = Callable[[Callable[[], None], Stream], Program]
_PATIENCE_SECONDS = 120


class _Sample:
    """A little of each kind of operation, and of each thing that the tracer asks of torch."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.stream = Stream(0)
        self.images, self.kernel, self.weight = (
            self.stream.normal(*shape).float().to(dtype) / 3
            for shape in ((9, 4, 4, 2), (2, 2, 2, 2), (18, 20))
        )
        self.weight.requires_grad_()
        self.divisor = torch.ones((), dtype=torch.int64)
        self.floats, self.integers = torch.zeros(20, dtype=dtype), torch.zeros(4, dtype=torch.int64)

    def step(self) -> None:
        rows = self.stream.integers(9, 4) // self.divisor
        image = self.images[rows].permute(0, 3, 1, 2) * 2
        image.flatten(1).sub_(1)  # It writes to a copy.
        q = F.conv2d(image, self.kernel).flatten(1).tanh() @ self.weight
        (gradient,) = torch.autograd.grad(q.logsumexp(1).sum(), self.weight)
        noise = torch.rand(20, dtype=torch.float32)
        self.weight.detach().sub_(gradient, alpha=0.5)
        self.floats.add_(noise.double().atan() + (9 * noise).floor() + (9 * noise).round())
        self.integers.add_(q.argmax(1) + rows)

    def results(self) -> Tensor:
        return torch.cat([x.detach().flatten().double() for x in (self.weight, self.floats, self.integers)])


def _run_elsewhere(program: Program) -> None:
    """An illegal instruction ends a process, so another one goes first."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return  # An application that embeds Python would start again.
    job = pickle.dumps([(part.source, target.host().cpu, *table.copy()) for part, table in program.compiled])
    paths = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with suppress(OSError):  # Nor does a ban on processes say anything about the compiler.
        command = [sys.executable, "-P", jit.__file__]
        ended = subprocess.run(
            command,
            input=job,
            capture_output=True,
            env=paths,
            start_new_session=True,
            timeout=_PATIENCE_SECONDS,
        )
        if ended.returncode:
            said = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CompileError(f"its code ended a process with status {ended.returncode}. {said}".strip())


def _compare(lower: Lower) -> bytes:
    # In float64, the reference is the same whatever precision the user has allowed torch's products.
    sample, reference = _Sample(torch.float32), _Sample(torch.float64)
    program, eager = (
        lower(sample.step, sample.stream),
        EagerBackend().compile(reference.step, reference.stream),
    )
    _run_elsewhere(program)
    run = program.load()
    for _ in range(2):
        run()
        eager.run()
        sample.floats.untyped_storage().resize_(1000)  # Which moves it.
    if not torch.allclose(sample.results(), reference.results(), rtol=1e-4, atol=1e-4):
        raise CompileError("its results differ from eager torch's.")
    sample.divisor.zero_()
    with suppress(StepError):
        run()
        raise CompileError("its code lets a division by zero pass.")
    return b"passed"


def require_pass(lower: Lower) -> None:
    """Only a pass is kept on disk: a failure may have been the moment's, such as a lack of memory."""
    versions = platform.system(), platform.release(), sys.version, torch.__version__, jit.VERSION
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
    ):
        cached(f"trial {target.host()} {versions}", lambda: _compare(lower))
