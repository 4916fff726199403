"""A finished run is found again exactly when nothing that decides it has changed."""

import sys

import gymnasium
import pytest

from rlkit.experiments.fingerprint import Fingerprint

CELL = """
import enum, dataclasses, gymnasium, numpy as np, re, rlkit, torch
from functools import partial
from typing import Literal
from rlkit.parts import Backup, TargetSpec

SCALE, TABLE, WEIGHTS, UNUSED = 2.0, np.arange(3), torch.ones(2), 0
SQUASH, PATTERN = np.tanh, re.compile("x+")

def helper(x, offset=1):
    return x + offset if x in {"a", "b"} else helper(x)

class Rule(TargetSpec):
    kind: Literal["fingerprinted"] = "fingerprinted"
    level: float = 0.25

    def backup(self, step):
        return Backup.of_action((SCALE * WEIGHTS * step.target_next).argmax(-1))

class Move(enum.IntEnum):
    UP = 50

@dataclasses.dataclass
class Config:
    gravity: float = 9.8

class Env(gymnasium.Env):
    limit = 10
    extras = SQUASH, PATTERN, Move.UP, Config(), torch.nn.functional.linear, np.random.default_rng(60)
    action_space = gymnasium.spaces.Discrete(70)

    @property
    def size(self):
        return [helper(TABLE) for _ in range(7)]

def maker(width):
    return partial(lambda depth: Env(width, depth), 40)

value = rlkit.AgentSpec(target=Rule(), gamma=0.5), maker(30)
"""


def digest_of(source, filename="<cell 1>"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), namespace)
    return Fingerprint(namespace["value"]).digest


def test_running_a_cell_again_or_moving_its_code_changes_nothing():
    moved = "\n\n# A comment.\n" + CELL.replace("ones(2), 0", "ones(2), 1")
    assert digest_of(CELL) == digest_of(moved, "<cell 2>")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("gamma=0.5", "gamma=0.6"),
        ("0.25", "0.26"),
        ("argmax", "argmin"),
        ("2.0", "3.0"),
        ("arange(3)", "arange(4)"),
        ("ones(2)", "zeros(2)"),
        ("offset=1", "offset=2"),
        ("x + offset", "x - offset"),
        ('"b"', '"c"'),
        ("limit = 10", "limit = 11"),
        ("range(7)", "range(8)"),
        ("maker(30)", "maker(31)"),
        ("40", "41"),
        ("np.tanh", "np.sin"),
        ("x+", "y+"),
        ("UP = 50", "UP = 51"),
        ("9.8", "1.6"),
        ("(60)", "(61)"),
        ("(70)", "(71)"),
    ],
)
def test_any_change_to_a_spec_or_to_the_code_behind_it_changes_the_digest(old, new):
    assert old in CELL
    assert digest_of(CELL) != digest_of(CELL.replace(old, new))


def test_an_id_stands_for_what_is_registered_under_it(monkeypatch):
    digests = set()
    for prize in (1, 2, 1):
        spec = gymnasium.envs.registration.EnvSpec(
            "Own-v0", "tests.experiments.toys:Bandit", kwargs={"prize": prize}
        )
        monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
        digests.add(Fingerprint(lambda: gymnasium.make("Own-v0")).digest)
    assert len(digests) == 2


def test_a_module_that_a_function_imports_when_it_runs_counts_too(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = set()
    for size in ("1", "22", "1"):
        (tmp_path / "own_maze.py").write_text(f"SIZE = {size}")
        digests.add(digest_of("def value():\n    from own_maze import SIZE"))
        del sys.modules["own_maze"]
    assert len(digests) == 2
