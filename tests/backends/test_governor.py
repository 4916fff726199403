"""On a pretended clock, threads are used while they save time."""

from types import SimpleNamespace

import pytest

from rlkit.backends.native import threads


@pytest.mark.parametrize("alone", [1e-4, 1e-2])
def test_threads_are_dropped_while_other_work_has_the_cores_and_then_taken_again(monkeypatch, alone):
    machine = SimpleNamespace(time=0.0, address=0, slowdown=1.0)
    table = SimpleNamespace(set_parallel_for=lambda address: setattr(machine, "address", address))

    def run():
        machine.time += alone * (machine.slowdown if machine.address else 1)

    monkeypatch.setattr(threads, "perf_counter", lambda: machine.time)
    governor = threads.Governor(run, [table])
    for slowdown, expected in ((0.5, 0.5), (10, 1.0), (0.5, 0.5)):
        machine.slowdown, start, runs = slowdown, machine.time, round(40 / alone)
        for _ in range(runs):
            governor()
        assert (machine.time - start) / (runs * alone) == pytest.approx(expected, abs=0.07)
