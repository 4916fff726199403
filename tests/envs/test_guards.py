from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from rlkit.core.errors import EnvError
from rlkit.envs import open_envs
from tests.envs.toys import Scripted, play

BOX, ZEROS = spaces.Box(-np.inf, np.inf, (3,), np.float64), np.zeros(3)
LEGAL = {"action_mask": np.ones(2, np.int8)}
NESTED = spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), BOX]))
FAULTS = [
    (BOX, ZEROS, {"then_reward": float("nan")}, "reward is nan"),
    (BOX, ZEROS, {"then_reward": 1e39}, r"reward is 1e\+39"),
    (BOX, ZEROS, {"then_obs": np.array([0, np.inf, -np.inf])}, r"observation is inf at \[1\]"),
    (BOX, ZEROS, {"then_obs": np.array([0, 0, 1e39])}, r"1e\+39 at \[2\], but must be finite in float32"),
    (spaces.Box(0, 1, (500,)), np.zeros(500), {"then_obs": np.full(500, np.nan)}, "observation is nan"),
    (spaces.Discrete(3), 0, {"then_obs": -1}, r"observation is -1.*Discrete\(3\)"),
    (spaces.Discrete(3, start=1), 1, {"then_obs": 4}, "observation is 4"),
    (spaces.MultiDiscrete([2, 5]), np.array([1, 4]), {"then_obs": np.array([2, 4])}, r"is 2 at \[0\]"),
    (spaces.MultiDiscrete([2, 5]), np.array([1, 4]), {"then_obs": np.array([0, -1])}, r"is -1 at \[1\]"),
    (spaces.MultiBinary(2), np.ones(2, np.int8), {"then_obs": np.array([1, 2], np.int8)}, r"is 2 at \[1\]"),
    (NESTED, {"a": (0, ZEROS)}, {"then_obs": {"a": (0, ZEROS + np.nan)}}, r"observation\['a'\]\[1\] is nan"),
    (BOX, ZEROS, {"info": LEGAL, "then_info": {"action_mask": np.zeros(2, np.int8)}}, "allows no action"),
    (BOX, ZEROS, {"info": LEGAL, "then_info": {"action_mask": np.array([0, 2], np.int8)}}, "mask is 2"),
    (BOX, ZEROS, {"info": LEGAL, "then_info": {}}, "is missing"),
]
# A vector env fails on these, or hides them, before we see them.
PLAIN_FAULTS = [
    (BOX, ZEROS, {"then_obs": np.zeros(1)}, r"shape \(1,\), but its space needs \(3,\)"),
    (BOX, ZEROS, {"then_obs": np.zeros((1, 3))}, r"shape \(1, 3\)"),
    (BOX, ZEROS, {"then_obs": 0.0}, r"shape \(\)"),
    (BOX, ZEROS, {"then_obs": None}, "observation is None"),
    (BOX, ZEROS, {"then_reward": None}, "reward is None"),
    (BOX, ZEROS, {"then_reward": np.ones(2)}, r"reward has shape \(2,\)"),
    (BOX, ZEROS, {"then_terminated": np.ones(2, bool)}, "step returned"),
    (BOX, ZEROS, {"then_extra": 0}, "step returned"),
    (BOX, ZEROS, {"then_info": LEGAL}, "not from reset"),
    (BOX, ZEROS, {"info": LEGAL, "then_info": {"action_mask": [1]}}, "needs 2 entries"),
    (spaces.Discrete(3), 0, {"then_obs": 1.5}, "observation is 1.5"),
    (spaces.Discrete(3), 0, {"then_obs": np.array([1])}, r"shape \(1,\)"),
    (spaces.Box(0, 255, (2,), np.uint8), [0, 255], {"then_obs": np.array([0, 256])}, "observation is 256"),
    (NESTED, {"a": (0, ZEROS)}, {"then_obs": {"b": 0}}, "is missing"),
]


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize(
    ("kind", "space", "obs", "options", "cause"),
    [("list", *fault) for fault in FAULTS + PLAIN_FAULTS]
    + [("wrapped-SameStep", *fault) for fault in FAULTS],
)
def test_a_bad_value_stops_the_run_with_the_env_step_and_cause(opened, kind, space, obs, options, cause):
    sound = partial(Scripted, space, obs, options.get("info"))
    envs = opened(kind, [sound, partial(Scripted, space, obs, **options)])
    play(envs, 2)
    with pytest.raises(EnvError, match=rf"Scripted \(env 1\) at step 5: .*{cause}"):
        envs.step()
    envs.reset()
    assert envs.step() == 2


@pytest.mark.parametrize("kind", ["list", "wrapped-NextStep", "wrapped-SameStep", "dummy-wrapped"])
@pytest.mark.parametrize("info", [{}, {"action_mask": np.zeros(2, np.int8)}])
def test_a_final_state_needs_no_legal_action(opened, kind, info):
    envs = opened(kind, [partial(Scripted, BOX, ZEROS, LEGAL, then_terminated=True, then_info=info)])
    play(envs, 3)
    assert envs.next_mask.all()
    assert envs.mask.all()


@pytest.mark.parametrize("reward", [2, True, np.float32(2), np.int8(2), np.array(2.0), np.array([2.0])])
def test_a_reward_may_be_any_single_number(reward):
    envs = open_envs(Scripted(BOX, [0, 1, 2], then_reward=reward), seed=0)
    assert play(envs, 3)[0][2][3] == reward


def test_a_bad_first_observation_is_refused_on_opening():
    with pytest.raises(EnvError, match="on reset, the observation is nan"):
        open_envs(Scripted(BOX, ZEROS + np.nan), seed=0)


def test_a_reset_that_returns_no_info_is_explained():
    env = Scripted(BOX, ZEROS)
    env.reset = lambda seed: ZEROS
    with pytest.raises(EnvError, match=r"must return \(observation, info\)"):
        open_envs(env, seed=0)


def test_the_envs_own_error_passes_through_unchanged():
    env = Scripted(BOX, ZEROS)
    env.step = lambda action: int("x")
    with pytest.raises(ValueError, match=r"^invalid literal"):
        open_envs(env, seed=0).step()
