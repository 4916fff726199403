import itertools
import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st

from rlkit.core.errors import EnvError
from rlkit.core.layout import PLAIN
from rlkit.envs import Spaces, open_envs
from tests.envs.toys import Scripted

TWO = spaces.Discrete(2)
BOX = spaces.Box(-1, 1, (3,))
shapes = st.lists(st.integers(1, 4), max_size=3).map(tuple)
counts = st.lists(st.integers(1, 4), min_size=1, max_size=3)
discrete = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(lambda n, start: spaces.MultiDiscrete(n, start=[start] * len(n)), counts, st.integers(-1, 1)),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2,), (2, 2)])),
)
boxes = st.one_of(
    st.builds(spaces.Box, st.just(0), st.just(1), shapes, st.sampled_from([bool, np.uint8, np.float16])),
    st.builds(
        spaces.Box,
        st.sampled_from([-np.inf, -3]),
        st.sampled_from([np.inf, 7]),
        shapes,
        st.sampled_from([np.float32, np.float64, np.int16, np.int64]),
    ),
    st.just(spaces.Box(np.float32([-np.inf, 0.1]), np.float32([2, np.inf]))),
)
keys = st.sampled_from(["a", "b", "a.b", "a.b_", "", "0", 0])
nested = st.recursive(
    discrete | boxes,
    lambda part: (
        st.lists(part, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(keys, part, min_size=1, max_size=3).map(lambda d: spaces.Dict(list(d.items())))
    ),
    max_leaves=6,
)


def naive_leaves(space, obs):
    if isinstance(space, spaces.Dict):
        return [leaf for key in space for leaf in naive_leaves(space[key], obs[key])]
    if isinstance(space, spaces.Tuple):
        return [leaf for part, value in zip(space, obs, strict=True) for leaf in naive_leaves(part, value)]
    return [np.float32(obs - getattr(space, "start", 0)).tolist()]


def row(leaves, index):
    return [array[index].tolist() for array in leaves.values()]


@given(nested, st.integers(1, 3))
def test_one_observation_a_list_a_batch_and_an_env_give_the_same_leaves(space, count):
    space.seed(0)
    adapter, samples = Spaces(space, TWO), [space.sample() for _ in range(count)]
    expected = [naive_leaves(space, sample) for sample in samples]
    batch = concatenate(space, samples, create_empty_array(space, count))
    for obs, size, is_batch in [(samples[0], 1, False), (samples, count, True), (batch, count, True)]:
        leaves, mask, batched = adapter.encode(obs)
        assert (mask, batched) == (None, is_batch)
        assert [row(leaves, index) for index in range(size)] == expected[:size]
        for name, leaf in adapter.layout.leaves.items():
            assert (leaves[name].shape, leaves[name].dtype) == ((size, *leaf.shape), leaf.dtype)
            assert np.all((leaf.low <= leaves[name]) & (leaves[name] <= leaf.high))
    envs = open_envs(Scripted(space, samples[0]), seed=0)
    envs.step()
    assert row(envs.obs, 0) == row(envs.next_obs, 0) == expected[0]
    assert (PLAIN in envs.obs) != isinstance(space, spaces.Dict | spaces.Tuple)


@given(nested, discrete, st.booleans())
def test_spaces_survive_strict_json(observation_space, action_space, masked):
    saved = Spaces(observation_space, action_space, masked=masked)
    loaded = Spaces.from_json(json.loads(json.dumps(saved.to_json(), allow_nan=False, sort_keys=True)))
    assert (loaded.observation_space, loaded.action_space) == (observation_space, action_space)
    assert repr(loaded.layout) == repr(saved.layout)
    saved.require_same(loaded)


@given(discrete)
def test_indices_decode_to_every_action_once(space):
    adapter = Spaces(TWO, space)
    actions = adapter.decode(np.arange(adapter.layout.n_actions), True)
    sizes = np.ravel(
        getattr(space, "nvec", np.full(space.shape, 2) if space.shape else space.__dict__.get("n"))
    )
    every = np.array(list(itertools.product(*map(range, sizes)))) + np.ravel(getattr(space, "start", 0))
    assert actions.reshape(every.shape).tolist() == every.tolist()
    assert space.contains(adapter.decode(np.array([0]), False))


@pytest.mark.parametrize("dtype", [np.int64, np.int16])
def test_one_discrete_action_has_its_spaces_type_also_after_a_save(dtype):
    saved = Spaces(TWO, spaces.Discrete(3, start=-1, dtype=dtype)).to_json()
    action = Spaces.from_json(saved).decode(np.array([0]), False)
    assert (type(action), action) == (dtype, -1)


def test_a_list_may_also_be_one_tuple_observation():
    leaves, _, batched = Spaces(spaces.Tuple([TWO, TWO]), TWO).encode([1, 0])
    assert (row(leaves, 0), batched) == ([1, 0], False)


def test_a_saved_agent_keeps_its_own_key_order():
    parts = [("b", TWO), ("a", BOX)]
    env = Scripted(spaces.Dict(parts[::-1]), {"a": np.zeros(3), "b": 1})
    assert list(open_envs(env, seed=0, spaces=Spaces(spaces.Dict(parts), TWO)).obs) == ["b", "a"]


@pytest.mark.parametrize(
    ("high", "shape", "dtype", "axes"),
    [
        (255, (4, 84, 84), np.uint8, (1, 2)),
        (255, (210, 160, 3), np.uint8, (0, 1)),
        (255, (3, 210, 160), np.uint8, (1, 2)),
        (255, (210, 160), np.uint8, (0, 1)),
        (255, (4, 96, 96, 3), np.uint8, (1, 2)),
        (255, (4, 3, 96, 96), np.uint8, (2, 3)),
        (255, (7, 7, 3), np.uint8, (0, 1)),
        (1, (10, 10, 10), bool, (0, 1)),
        (1, (10, 10, 4), bool, (0, 1)),
        (1, (64, 64, 3), np.float32, (0, 1)),
        (9, (64, 64, 3), np.float32, None),
        (255, (128,), np.uint8, None),
        (255, (4, 128), np.uint8, None),
        (1, (3, 3, 2), bool, None),
    ],
)
def test_images_are_recognised_and_their_json_is_small(high, shape, dtype, axes):
    adapter = Spaces(spaces.Box(0, high, shape, dtype), TWO)
    assert adapter.layout.leaves[PLAIN].image_axes == axes
    assert len(json.dumps(adapter.to_json())) < 300


def test_only_bounded_whole_numbers_are_integral():
    boxes = [spaces.Box(0, 5, (2,), int), spaces.Box(0, np.inf, (2,), int), spaces.Box(0, 5, (2,))]
    assert [Spaces(box, TWO).layout.leaves[PLAIN].integral for box in boxes] == [True, False, False]


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (spaces.Discrete(3), [0, 1, 1], [1, 2]),
        (spaces.Discrete(3), np.float32([1, 0, 0]), [0]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], [3, 5]),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [3, 5]),
        (spaces.MultiDiscrete([2, 3]), [1, 0, 0, 0, 0, 1], [0, 5]),
        (spaces.MultiDiscrete([2, 3]), np.array([[1, 0, 0], [0, 0, 1]]), [0, 5]),
        (spaces.MultiDiscrete([2, 2]), np.int8([1, 0, 1, 1]), [0, 1]),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], [2, 3]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [2, 3]),
    ],
)
def test_every_form_of_mask_gives_the_legal_actions(opened, space, mask, legal):
    adapter = Spaces(TWO, space)
    masks = [*adapter.encode(0, mask)[1], *adapter.encode([0, 1], [mask, mask])[1]]
    for kind in ("list", "wrapped-NextStep"):
        masks += [*opened(kind, [lambda: Scripted(TWO, 0, {"action_mask": mask}, space)]).mask]
    assert [np.flatnonzero(one).tolist() for one in masks] == [legal] * 5


def test_the_observations_mask_is_used_unless_another_is_given():
    adapter = Spaces(spaces.Dict(x=TWO, action_mask=spaces.MultiBinary(2)), TWO)
    obs = {"x": 0, "action_mask": [0, 1]}
    assert adapter.encode(obs)[1].tolist() == [[False, True]]
    assert adapter.encode([obs, obs])[1].tolist() == [[False, True]] * 2
    assert adapter.encode(obs, [1, 0])[1].tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("space", "obs", "mask", "cause"),
    [
        (BOX, np.zeros(4, np.float32), None, r"shape \(4,\)"),
        (BOX, np.zeros((2, 1)), None, r"shape \(2, 1\)"),
        (BOX, np.float32([0, np.nan, 0]), None, "is nan"),
        (BOX, [0, 0, 1e39], None, "finite in float32"),
        (BOX, (np.zeros(3), {}), None, "must be a number"),
        (TWO, -1, None, "is -1"),
        (TWO, [0, 2], None, "is 2"),
        (TWO, 0, [0, -np.inf], "mask is -inf"),
        (TWO, [0, 1, 0], [[1, 1]], "one row for each"),
        (spaces.Tuple([TWO, TWO]), (0, 1, 0), None, "3 parts"),
        (spaces.Dict(a=TWO, b=TWO), {"a": [0, 1], "b": 0}, None, r"\['b'\] has shape"),
    ],
)
def test_encode_refuses_a_bad_observation_or_mask(space, obs, mask, cause):
    with pytest.raises(EnvError, match=cause):
        Spaces(space, TWO).encode(obs, mask)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "advice"),
    [
        (TWO, BOX, "gymnasium.wrappers.DiscretizeAction"),
        (TWO, spaces.MultiBinary(17), "more than 65,536"),
        (TWO, spaces.Tuple([TWO]), "TransformAction"),
        (spaces.Text(5), TWO, "TransformObservation"),
        (spaces.Dict(), TWO, "empty"),
    ],
)
def test_an_unusable_space_is_refused_with_advice(observation_space, action_space, advice):
    with pytest.raises(EnvError, match=advice):
        Spaces(observation_space, action_space)


@pytest.mark.parametrize(
    ("ours", "theirs", "difference"),
    [
        ((BOX, TWO), (spaces.Box(-1, 1, (4,)), TWO), r"\(4,\) in the env.*\(3,\)"),
        ((BOX, TWO), (spaces.Box(0, 1, (3,), np.uint8), TWO), "uint8"),
        ((TWO, TWO), (spaces.Discrete(2, start=1), TWO), "start=1"),
        ((spaces.Dict(a=TWO), TWO), (spaces.Dict(a=TWO, b=TWO), TWO), r"\['b'\].*absent in the agent"),
        ((BOX, TWO), (BOX, spaces.Discrete(3)), r"action space is Discrete\(3\)"),
    ],
)
def test_a_mismatch_is_named(ours, theirs, difference):
    with pytest.raises(EnvError, match=difference):
        Spaces(*ours).require_same(Spaces(*theirs))


def test_other_float_bounds_are_no_mismatch():
    env = Scripted(spaces.Box(-9, 9, (3,), np.float64), np.zeros(3))
    assert open_envs(env, seed=0, spaces=Spaces(BOX, TWO)).spaces.observation_space == BOX


def deep(levels):
    data = {"type": "Tuple", "items": []}
    for _ in range(levels):
        data = {"type": "Tuple", "items": [data]}
    return data


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [10**6, 10**6]},
        {"shape": [-1]},
        {"shape": "abc"},
        {"dtype": "object"},
        {"low": [5]},
        {"low": [0, 0]},
        {"high": ["x"]},
        {"type": "Graph"},
        {"type": "Discrete", "n": 10**30, "start": 0},
        {"type": "Dict", "items": [[None, 3]]},
        deep(2_000),
    ],
)
def test_bad_or_huge_json_is_refused(change):
    data = Spaces(BOX, TWO).to_json()
    data["observation"] |= change
    with pytest.raises(EnvError, match="saved spaces are not valid"):
        Spaces.from_json(data)
