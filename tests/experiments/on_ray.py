"""The body of the Ray test. It refuses to run outside that test's namespace."""

import socket
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import rlkit
from tests.experiments.toys import LEARNER, QUICK, Bandit

ADDRESS = "127.0.0.1:6379"
HEAD = (
    "start --head --node-ip-address=127.0.0.1 --port=6379 --disable-usage-stats --include-dashboard=false "
    "--num-cpus=1 --num-gpus=0 --object-store-memory=80000000"
)
LOOSE_FILE = """
from tests.experiments.toys import Bandit

class Rich(Bandit):
    def __init__(self):
        super().__init__(prize=3)
"""


def start_head():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with pytest.raises(rlkit.RlkitError, match="no Ray cluster answers"):
        rlkit.compare(LEARNER, Bandit, ray=ADDRESS, **QUICK)
    command = [sys.executable, "-m", "ray.scripts.scripts", *HEAD.split(), f"--temp-dir={Path.cwd()}"]
    subprocess.run(command, check=True)


def env_that_only_this_process_has():
    Path("loose.py").write_text(LOOSE_FILE)
    module = import_module("loose")
    Path("loose.py").unlink()
    return module.Rich


def main():
    start_head()
    env, space = env_that_only_this_process_has(), {"learner.learning_rate": [0, 0.2, 0.5], "n_steps": [1, 2]}
    # A study ends in a comparison, so this covers both.
    for out, where in (("ray", {"ray": ADDRESS}), ("local", {"workers": 0})):
        result = rlkit.tune(LEARNER, env, space, trials=12, seeds=1, fresh_seeds=3, out=out, **where, **QUICK)
        assert {trial.state for trial in result.trials} == {"complete", "pruned"}
    for name in ("trials.csv", "best.yaml", "summary.csv", "pairs.csv", "curves.csv", "curves.png"):
        assert Path("ray", name).read_bytes() == Path("local", name).read_bytes(), name
    print("identical")


if __name__ == "__main__":
    main()
