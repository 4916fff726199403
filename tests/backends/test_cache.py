import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch

from rlkit.backends import get_backend
from rlkit.backends.native import backend, cache
from rlkit.backends.native.cache import cached
from rlkit.core.random import Stream
from tests.backends.harness import compiled


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RLKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def doubled():
    x = torch.arange(3.0)
    compiled(lambda: x.mul_(2)).run()
    return x.tolist()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b"\xff" * 9 + b[108:]]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    doubled()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert doubled() == [0, 2, 4]
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_not_used(folder):
    cached("a", lambda: b"first")
    cached("b", lambda: b"second")
    one, other = folder.iterdir()
    one.write_bytes(other.read_bytes())
    assert (cached("a", lambda: b"first"), cached("b", lambda: b"second")) == (b"first", b"second")


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    # A file in its place stops even root, whom permissions do not.
    folder.write_text("")
    assert doubled() == [0, 2, 4]


def test_a_read_only_folder_is_still_read(folder):
    cached("a", lambda: b"first")
    folder.chmod(0o500)
    assert (cached("a", lambda: b"again"), cached("b", lambda: b"second")) == (b"first", b"second")
    folder.chmod(0o700)


def test_concurrent_writers_leave_one_whole_entry(folder):
    code, barrier = bytes(range(256)) * 4000, Barrier(8)

    def build():
        barrier.wait(timeout=60)
        return code

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cached("key", build), range(8))) == {code}
    assert len(list(folder.iterdir())) == 1
    assert cached("key", lambda: b"") == code


def test_a_step_met_before_is_not_lowered_again_and_runs_on_its_own_tensors(folder, monkeypatch):
    def run(*values):
        x = torch.tensor(values)
        get_backend("numba").compile(
            lambda: x.add_(x.cummax(0).values * torch.tensor([1, 2])), Stream(0)
        ).run()
        return x.tolist()

    assert run(1.0, 2.0) == [2, 6]
    monkeypatch.setattr(backend, "translate", lambda _: pytest.fail("lowered again"))
    assert run(5.0, 3.0) == [10, 13]


def test_steps_that_differ_only_in_a_number_or_in_shared_memory_have_their_own_plans(folder):
    def run(backend, start, factor, literal):
        memory = np.arange(200, dtype=np.float32)
        x, y = torch.from_numpy(memory[:80]), torch.from_numpy(memory[start : start + 80])
        get_backend(backend).compile(lambda: y.copy_(x * factor + torch.tensor(literal)), Stream(0)).run()
        return memory.tolist()

    for case in [(100, 2.0, 1.0), (100, 3.0, 1.0), (100, 2.0, 5.0), (0, 2.0, 1.0), (3, 2.0, 1.0)]:
        assert run("numba", *case) == run("eager", *case)


def test_the_folder_keeps_within_its_limit_and_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 64_000)
    folder.mkdir()
    (folder / "0 notes.bin").write_text("mine")
    for number in range(300):
        cached(str(number), lambda: bytes(1000))
        for entry in folder.iterdir():
            os.utime(entry, (entry.stat().st_mtime - 1,) * 2)
        assert cached("favourite", lambda first=not number: b"first" * first) == b"first"
    assert 30_000 < sum(entry.stat().st_size for entry in folder.iterdir()) <= 64_000
    assert (folder / "0 notes.bin").read_text() == "mine"
