import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from rlkit.cli import main

QUICK = "--preset q-learning --backend eager --seed 0"


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_a_folder_with_an_env(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("hallway.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def rlkit(capsys):
    """Runs a command line in this process."""

    def run(line, code=0):
        result = Result(main(shlex.split(line)), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture
def train(rlkit):
    def run(options, code=0, env="hallway:Hallway-v0"):
        return rlkit(f"train {env} {QUICK} {options}", code)

    return run


@pytest.fixture
def spawn():
    """Starts training in another process, with a fault in its env."""
    processes = []

    def start(options, fault):
        command = [sys.executable, "-m", "rlkit", *shlex.split(f"train hallway:Hallway-v0 {QUICK} {options}")]
        environment = {**os.environ, "HALLWAY_FAULT": fault}
        options = {"env": environment, "stdout": subprocess.PIPE, "text": True}
        options |= {"process_group": 0} if os.name == "posix" else {}
        processes.append(subprocess.Popen(command, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def files():
    """What a folder holds, by name."""
    return lambda folder: {
        file.name: file.read_bytes() for file in Path(folder).glob("*") if file.name != ".lock"
    }


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing is most of what a short run costs."""
    monkeypatch.setattr("rlkit.runs.curve.save_curve", lambda *_: None)
