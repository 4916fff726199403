"""Ray is started and joined only inside a network namespace that has nothing but loopback."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import pytest

import rlkit
from rlkit.core.errors import SpecError
from rlkit.experiments.cluster import Cluster
from tests.experiments.toys import LEARNER, QUICK, Bandit

ROOT = Path(__file__).parents[2]
# With a namespace of processes too, so that all of Ray ends when the script does.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps Ray on loopback, and from finding its address by a route to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "PYTHONPATH": str(ROOT),
}


def can_isolate():
    return (
        shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    )


def run_isolated(*arguments):
    """In a home of its own, whose path is short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file, a head node asks the clouds' metadata addresses, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        return subprocess.run(
            [*ISOLATED, sys.executable, *arguments],
            env={**inherited, **SETTINGS, "HOME": home},
            cwd=home,
            capture_output=True,
            text=True,
            timeout=300,
        )


def test_ray_and_local_runs_give_identical_results_with_no_shared_files():
    if find_spec("ray") is None or not can_isolate():
        pytest.skip("needs Ray, and a network namespace with only loopback")
    done = run_isolated("-m", "tests.experiments.on_ray")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "identical" in done.stdout


@pytest.mark.parametrize(
    "address", ["local", "", "head", "head:port", "local://", "http://head:1", 6379, "auto"]
)
def test_an_address_that_could_start_a_cluster_or_names_none_is_refused(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(SpecError, match="never starts one"):
        Cluster(address)


MISMATCH = (
    "Version mismatch: The cluster was started with:\n    Ray: 2.9.0\nThis process has:\n    Ray: 2.61.0\n"
)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(MISMATCH),
        ConnectionAbortedError(f'Failure from server:\nTraceback:\n  File "x.py"\nRuntimeError: {MISMATCH}'),
    ],
)
def test_a_cluster_of_another_version_gets_a_short_message(error, monkeypatch, tmp_path):
    stand_in = Mock(
        is_initialized=lambda: False, init=Mock(side_effect=error), __spec__=ModuleSpec("ray", None)
    )
    stand_in.exceptions.RayError = ArithmeticError
    monkeypatch.setitem(sys.modules, "ray", stand_in)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(SpecError, match=r"^[^\n]*Ray: 2.9.0[^\n]*Install the cluster's versions") as raised:
        rlkit.compare(LEARNER, Bandit, ray="auto", out=tmp_path, **QUICK)
    assert "Traceback" not in str(raised.value)
