"""Runs the code that the numba backend generates for Arm under an emulator, against this CPU's results.

    python -m tools.run_on_arm qemu-aarch64-static -L ARM_LIBRARIES ARM_PYTHON

The arguments start an Arm Python that has llvmlite. It needs no torch.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_leaves

from rlkit.backends.native import jit, target
from rlkit.backends.native.target import Target
from rlkit.core.random import Stream
from tests.backends.cases import CASES
from tests.backends.harness import Maker, compiled
from tests.backends.updates import Learner

Case = tuple[str, Callable[[], None], Stream, list[torch.Tensor]]
"""A name, a step, its stream, and the whole tensors that it writes."""

CPUS = ("generic", "apple-m1", "neoverse-v1")


def cases(seed: int) -> Iterator[Case]:
    for name, make in CASES.items():
        function, *args = make(Maker(seed))
        results = [torch.zeros(x.shape, dtype=x.dtype) for x in tree_leaves(function(*args))]

        def step(function=function, args=args, results=results) -> None:
            for result, value in zip(results, tree_leaves(function(*args)), strict=True):
                result.copy_(value.detach())

        yield name, step, Stream(seed), results
    learner = Learner("eager")
    yield "update", learner.update, learner.stream, [learner.weights, learner.stream.state, *learner.moments]
    small = torch.full([9], 1e-30)
    yield "denormals", lambda: small.mul_(1e-10).ne_(0), Stream(seed), [small]


def differences(command: list[str], cpu: str, seed: int) -> tuple[list[str], int]:
    """The cases that differ, and how many ran."""
    arm = Target(("aarch64-unknown-linux-gnu", cpu, ""), vector_bytes=16, registers=32)
    jobs, expected = [], []
    for name, step, stream, results in cases(seed):
        here = compiled(step, stream)
        if here.program.called or not here.program.compiled:
            continue
        with patch.object(target, "host", lambda: arm):
            ((part, table),) = compiled(step, stream).program.compiled
        jobs.append((part.source, arm.cpu, *table.copy()))
        storages = [storage.data_ptr() for storage, _ in table.blocks]
        here.run()
        expected.append((name, [(storages.index(x.data_ptr()), x) for x in results if x.numel()]))
    output = subprocess.check_output([*command, "-P", jit.__file__], input=pickle.dumps(jobs))
    differing = []
    for (name, results), blocks in zip(expected, pickle.loads(output), strict=True):
        for block, x in results:
            y = torch.frombuffer(bytearray(blocks[block]), dtype=x.dtype).view(x.shape)
            close = {torch.float32: 2e-5, torch.float64: 1e-12}.get(x.dtype)
            if not (torch.allclose(x, y, close, close, equal_nan=True) if close else torch.equal(x, y)):
                differing.append(name)
    return differing, len(jobs)


def main() -> int:
    failed = False
    for seed, cpu in enumerate(CPUS):
        differing, count = differences(sys.argv[1:], cpu, seed)
        print(f"{cpu}: {count} steps, differing: {', '.join(differing) or 'none'}", flush=True)
        failed |= bool(differing)
    return failed


if __name__ == "__main__":
    sys.exit(main())
