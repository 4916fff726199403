import pytest

import rlkit
from rlkit.testing import conformance_tests

test_conformance = conformance_tests("rainbow", examples=10)


@pytest.mark.parametrize("preset", ["rainbow", "c51", "qr-dqn", "iqn"])
def test_each_preset_learns_compiled(preset):
    agent = rlkit.Agent("CartPole-v1", f"rainbow.{preset}", seed=0, backend="numba").learn(12_000)
    assert rlkit.evaluate(agent, episodes=5).mean > 100
