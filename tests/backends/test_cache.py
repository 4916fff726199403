from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

from rlkit.backends.native.cache import cached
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
