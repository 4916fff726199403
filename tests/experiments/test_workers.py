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
from pathlib import Path
from typing import Literal
import gymnasium, os, rlkit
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
envs = {"id": "Generous-v0", "function": lambda: gymnasium.make("Generous-v0", prize=3)}
probed = []
probe = lambda agent: probed.append(agent.seed) or stall(agent)
rlkit.compare(specs, envs, seeds=3, probe=probe, **QUICK, out=OUT, workers=int(os.environ["WORKERS"]))
Path("runs here").write_text(str(len(probed) // QUICK["points"]))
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


def test_a_killed_script_leaves_no_orphan_and_resumes_to_the_same_tables(tmp_path, monkeypatch, no_figure):
    monkeypatch.chdir(tmp_path)
    Path("stall").touch()
    Path("script.py").write_text(f"OUT = 'killed'\n{SCRIPT}")
    command, environment = [sys.executable, "script.py"], {**os.environ, "PYTHONPATH": str(ROOT)}
    script = psutil.Popen(command, env={**environment, "WORKERS": "2"}, stderr=subprocess.PIPE)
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

    again = subprocess.run(command, env={**environment, "WORKERS": "0"}, capture_output=True, text=True)
    assert "Finishing the call" in again.stderr
    assert Path("runs here").read_text() == "4"

    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setenv("WORKERS", "0")
    exec(f"OUT = 'whole'\n{SCRIPT}", vars(notebook))
    del gymnasium.registry["Generous-v0"]
    assert Path("runs here").read_text() == "12"
    for name in ("summary.csv", "pairs.csv", "curves.csv"):
        assert Path("killed", name).read_text() == Path("whole", name).read_text()
