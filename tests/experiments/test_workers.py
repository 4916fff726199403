"""Real worker processes. Each costs seconds to start, so each test checks much."""

import os
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

import gymnasium
import psutil
import pytest

import rlkit
from tests.experiments.toys import LEARNER, QUICK, Bandit, sabotage

ROOT = Path(__file__).parents[2]
SCRIPT = """
from typing import Literal
import gymnasium, rlkit
from rlkit.parts import Backup, TargetSpec
from tests.experiments.toys import LEARNER, QUICK, Bandit, stall

class Timid(TargetSpec):
    kind: Literal["timid"] = "timid"
    scale: float = 1.0
    '''A field with a docstring.'''

    def backup(self, step):
        return Backup.of_action((self.scale * step.target_next).argmin(-1))

class Generous(Bandit):
    def step(self, action):
        return 0, super().step(action)[1] + 1, False, True, {}

gymnasium.register("Generous-v0", "__main__:Generous")
specs = {"timid": LEARNER.replace(target=Timid()), "bold": LEARNER}
envs = {"id": "Generous-v0", "function": lambda: Generous(3)}
rlkit.compare(specs, envs, seeds=3, probe=stall, **QUICK, out=OUT, workers=WORKERS)
"""


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("waited two minutes in vain")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_crash_loses_no_other_run_and_a_worker_is_started_only_to_replace_one(
    tmp_path, monkeypatch, no_figure
):
    monkeypatch.setenv("SABOTAGED_BY", str(os.getpid()))
    result = rlkit.compare(LEARNER, Bandit, seeds=5, probe=sabotage, out=tmp_path, workers=1, **QUICK)
    assert [(run.seed, run.error.split(":")[0]) for run in result.failures] == [
        (1, "RuntimeError"),
        (2, "its worker process died"),
    ]
    before, after, later = result.curves("spec 1", probe="pid")[:, 0]
    assert before != after == later
    assert not psutil.pid_exists(int(later))


def test_a_killed_script_leaves_no_orphan_and_resumes_to_the_same_tables(
    tmp_path, monkeypatch, carried_out, no_figure
):
    monkeypatch.chdir(tmp_path)
    Path("stall").touch()
    Path("script.py").write_text(f"OUT, WORKERS = 'killed', 2\n{SCRIPT}")
    script = psutil.Popen(
        [sys.executable, "script.py"], env={**os.environ, "PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE
    )
    try:
        wait_until(
            lambda: (
                script.poll() is not None
                or (Path("stalled").exists() and len(list(Path("killed/runs").glob("*.json"))) == 8)
            )
        )
        assert script.poll() is None, script.stderr.read().decode()
        children = script.children(recursive=True)
    finally:
        if script.poll() is None:
            script.kill()
    wait_until(lambda: all(map(is_gone, children)))
    script.communicate()
    Path("stall").unlink()

    # As a notebook runs it, in a process with another hash seed and other addresses.
    for out, expected in (("killed", 4), ("whole", 12)):
        carried_out.clear()
        notebook = ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", notebook)
        exec(f"OUT, WORKERS = {out!r}, 0\n{SCRIPT}", vars(notebook))
        del gymnasium.registry["Generous-v0"]
        assert len(carried_out) == expected
    for name in ("summary.csv", "pairs.csv", "curves.csv"):
        assert Path("killed", name).read_text() == Path("whole", name).read_text()
