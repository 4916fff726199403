"""The example problems follow Gymnasium's rules, and their best policies are the best of their kind."""

from importlib import import_module

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlkit
from examples.problems import admission, battery, inventory, replacement
from examples.problems.planning import plan


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", ["inventory", "battery", "admission", "replacement"])
def test_it_is_a_sound_env_whose_best_policy_is_legal(name):
    env, best = f"{name.title()}-v0", import_module(f"examples.problems.{name}").best_policy
    if name != "battery":  # The checker takes no notice of masks.
        check_env(gymnasium.make(env).unwrapped, skip_render_check=True)

    def look(envs):
        assert envs.spaces.observation_space.contains(envs.observation(0))
        assert envs.mask[0, best(envs.observation(0))]

    rlkit.evaluate(best, env, 2, on_step=look)


@pytest.mark.parametrize(
    ("module", "rivals"),
    [
        (inventory, [lambda obs, level=level: np.clip(level - int(obs.sum()), 0, 20) for level in (35, 39)]),
        (admission, [lambda obs, most=most: int(obs[0] < most and obs[1] > 0.01) for most in (3, 6, 20)]),
        (replacement, [lambda obs, age=age: int(obs[0] >= age) for age in (4000, 12_000)]),
        (
            battery,
            [lambda obs: 1 + int(obs[1] < 2e-4 and obs[2] < 1e4) - int(obs[1] > 2.5e-4 and obs[2] > 0)],
        ),
    ],
)
def test_no_simple_rule_beats_the_best_policy(module, rivals):
    env = f"{module.__name__.rpartition('.')[2].title()}-v0"
    best, *others = (rlkit.evaluate(policy, env, 40).mean for policy in (module.best_policy, *rivals))
    assert best > max(others)


def test_planning_prefers_a_reward_that_lasts_and_takes_no_illegal_action():
    moves = {("poor", 0): (1, "poor"), ("poor", 1): (-50, "rich"), ("rich", 1): (2, "rich")}
    chosen = plan(["poor", "rich"], 2, lambda *choice: [(1, *moves[choice])] if choice in moves else [])
    assert chosen == {"poor": 1, "rich": 1}
