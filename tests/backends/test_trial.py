"""Where the compiler does not work, it says so with a `CompileError`, and the eager backend still runs."""

import subprocess
import sys

import llvmlite.binding as llvm
import pytest
import torch

from rlkit.backends import check_traceable, get_backend
from rlkit.backends.native import assembler, backend, jit, plan, target, trial
from rlkit.backends.native.lowering import pointwise
from rlkit.backends.native.target import Target
from rlkit.core.errors import CompileError
from rlkit.core.random import Stream
from tests.backends.harness import compiled


@pytest.fixture
def unmet(tmp_path, monkeypatch):
    """A system that the compiler has not met."""
    monkeypatch.setenv("RLKIT_CACHE_DIR", str(tmp_path))
    backend._fault.cache_clear()
    yield
    backend._fault.cache_clear()


def in_a_new_process():
    backend._fault.cache_clear()
    return get_backend("numba")


def assert_eager_runs():
    x = torch.zeros(3)
    get_backend("eager").compile(lambda: x.add_(torch.rand(3)), Stream(0)).run()
    assert torch.equal(x, Stream(0).uniform(3))


def fail(*_):
    raise RuntimeError("out of order")


def test_a_pass_is_remembered_until_the_system_changes(unmet, monkeypatch):
    get_backend("numba")
    monkeypatch.setattr(trial, "_compare", fail)
    assert in_a_new_process().name == "numba"
    other = Target(("other", "", ""), 16, 16)
    for change in [
        (torch, "__version__", "9.0"),
        (jit, "VERSION", "9.0"),
        (target, "host", lambda: other),
        (trial.platform, "system", lambda: "Plan 9"),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*change)
            with pytest.raises(CompileError, match="out of order"):
                in_a_new_process()


def test_wrong_results_fail_the_check_and_the_next_process_tries_again(unmet):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(assembler._BINARY, "sub", ("fadd", "sub", "sub"))
        with pytest.raises(CompileError, match="differ from eager"):
            get_backend("numba")
    assert in_a_new_process().name == "numba"


def test_an_illegal_instruction_ends_only_another_process(unmet, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # For a core dump.
    source = plan.module_source
    trap = "\ncurrent:\ncall void @llvm.trap()"
    monkeypatch.setattr(
        plan, "module_source", lambda x: "declare void @llvm.trap()\n" + source(x).replace("\ncurrent:", trap)
    )
    with pytest.raises(CompileError, match=r"ended a process with status"):
        get_backend("numba")
    assert_eager_runs()


def test_the_check_is_blind_to_the_callers_modes_and_leaves_the_global_generator_alone(unmet):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert get_backend("numba").name == "numba"
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["_DisableTorchDispatch"])
def test_a_private_call_that_has_moved_is_named_and_no_tensor_changes(unmet, monkeypatch, name):
    x, trusted = torch.ones(3), get_backend("numba")
    monkeypatch.delattr(torch._C, name)
    monkeypatch.setattr(torch, "__version__", "9.0")
    with pytest.raises(CompileError, match=name):
        trusted.compile(lambda: x.add_(x * 2), Stream(0))
    with pytest.raises(CompileError, match=rf"torch 9\.0.*{name}"):
        in_a_new_process()
    assert x.tolist() == [1] * 3
    assert_eager_runs()


def test_a_dry_run_without_torchs_fake_tensors_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._subclasses.fake_tensor", None)
    with pytest.raises(CompileError, match="fake_tensor"):
        check_traceable(lambda: None, Stream(0))


def test_without_llvmlite_an_agent_learns_on_the_eager_backend():
    script = """
import sys
sys.modules["llvmlite"] = None
import rlkit
from rlkit.backends import get_backend
from rlkit.core.errors import CompileError
rlkit.Agent("FrozenLake-v1", "q-learning", seed=0, backend="eager").learn(5)
try:
    get_backend("numba")
except CompileError as error:
    print(error)
"""
    assert "llvmlite" in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "reason"),
    [
        (jit, "machine_code", fail, "out of order"),
        (llvm, "check_jit_execution", fail, "out of order"),
        (llvm.ExecutionEngine, "get_function_address", lambda *_: 0, "did not load"),
    ],
)
def test_code_that_cannot_be_loaded_is_refused_and_no_tensor_changes(
    tmp_path, monkeypatch, owner, name, broken, reason
):
    x = torch.ones(3)
    step = compiled(lambda: x.add_(1))
    monkeypatch.setenv("RLKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(owner, name, broken)
    for call in (step.prepare, step.run):
        with pytest.raises(CompileError, match=reason):
            call()
    assert x.tolist() == [1] * 3


def test_a_function_that_the_c_library_lacks_is_named(monkeypatch):
    x, libm = torch.ones(3), pointwise.libm
    monkeypatch.setattr(pointwise, "libm", lambda name, *args: libm(f"no_{name}", *args))
    with pytest.raises(CompileError, match="no no_pow"):
        compiled(lambda: x.pow_(0.3)).prepare()
