import json
import subprocess
import sys
from typing import Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlkit
from rlkit import AgentSpec, parts
from rlkit.parts.presets import PRESETS

unit = st.floats(0, 1)
widths = st.lists(st.integers(1, 512), max_size=3)


def part(kind, **optional):
    return st.fixed_dictionaries({"kind": st.just(kind)}, optional=optional)


schedules = unit | part("linear", start=unit, end=unit, unit=st.just("episodes")) | part("exponential")
specs = st.builds(
    AgentSpec,
    network=part("mlp", hidden=widths, head=st.just("dueling"), layer_norm=st.booleans())
    | part("cnn", head_hidden=widths)
    | part("table", bins=st.integers(1, 9) | widths, bounds=st.just([[0, 1.5]])),
    target=st.sampled_from(["vanilla", "double", "sarsa", "expected-sarsa"]),
    value=part("scalar", criterion=st.just("huber")),
    policy=st.sampled_from(["epsilon-greedy", "boltzmann"]),
    exploration=schedules,
    learner=part(
        "replay",
        learning_rate=schedules,
        optimizer=st.sampled_from(["adam", "adamw", "rmsprop", "sgd"]),
        target_sync=part("polyak") | part("periodic", every=st.integers(1, 10**9)),
        max_grad_norm=st.none(),
    ),
    buffer=st.none() | part("uniform", capacity=st.integers(10, 10**9)),
    gamma=unit,
    n_steps=st.integers(1, 10),
)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json.dumps(AgentSpec.model_json_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@given(spec=specs)
def test_a_spec_round_trips_and_fits_the_schema(spec, validator, tmp_path_factory):
    assert AgentSpec(**spec.model_dump()) == AgentSpec.model_validate_json(spec.model_dump_json()) == spec
    assert spec.replace() == spec
    for name, text in (("spec.yaml", spec.to_yaml()), ("spec.json", spec.model_dump_json())):
        path = tmp_path_factory.mktemp("spec") / name
        path.write_text(text)
        assert rlkit.load_spec(path) == spec
    validator.validate(spec.model_dump(mode="json"))


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_as_written_fits_the_schema(name, validator):
    assert validator.is_valid(PRESETS[name])
    assert not validator.is_valid({**PRESETS[name], "network": {"kind": "mlp", "hiden": [1]}})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"target": "duble"}, "Did you mean 'double'"),
        ({"network": {"kind": "mlp", "hiden": [8]}}, "Did you mean 'hidden'"),
        ({"network": {"kind": "mlp", "head": "duelling"}}, "Did you mean 'dueling'"),
        ({"gamma": 1.5}, "less than or equal to 1"),
        ({"gamma": float("nan")}, "gamma"),
        ({"n_steps": True}, "true or false"),
        ({"n_steps": 1.5}, "n_steps"),
        ({"exploration": True}, "true or false"),
        ({"network": {"hidden": [True]}}, "true or false"),
        ({"target": 3}, "expected a target"),
        ({"target": parts.Dueling()}, "expected a target"),
        ({"exploration": 2.0}, "epsilon is a probability"),
        ({"exploration": {"kind": "exponential", "start": 0.1, "end": 0.5}}, "falls"),
        ({"learner": "tabular"}, "needs the network 'table'"),
        ({"learner": "tabular", "network": "table", "buffer": "uniform"}, "has no replay"),
        ({"learner": "tabular", "network": "table", "target": "double"}, "tables: 2"),
        ({"learner": {"target_sync": "none"}, "target": "double"}, "needs a second estimate"),
        ({"network": {"kind": "table", "tables": 2}}, "only the 'tabular' learner"),
        ({"buffer": {"capacity": 2}, "n_steps": 3}, "cannot hold one window"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(fields, message):
    with pytest.raises(ValueError, match=message):
        AgentSpec(**fields)
    with pytest.raises(ValueError, match=message):
        AgentSpec().replace(**fields)


def test_a_spec_is_frozen_and_hashable():
    spec = rlkit.preset("default")
    with pytest.raises(ValueError, match="frozen"):
        spec.gamma = 0.5
    assert len({spec, rlkit.preset("default")}) == 1


def test_a_slot_takes_an_object_a_dict_or_a_kind():
    forms = [parts.Double(), {"kind": "double"}, "double"]
    assert len({AgentSpec(target=form) for form in forms}) == 1


def test_replace_changes_fields_of_a_part_unless_it_names_a_kind():
    spec = rlkit.preset("default")
    assert spec.replace(network={"hidden": [8]}).network == spec.network.replace(hidden=[8])
    assert spec.replace(**{"learner.learning_rate.end": 0}).learner.learning_rate.start == 1e-3
    assert spec.replace(network={"kind": "mlp"}).network == parts.Mlp()
    assert spec.replace(**{"buffer.capacity": 1e4}).buffer == spec.buffer.replace(capacity=10_000)


def test_an_unchosen_buffer_follows_the_learner():
    tabular = AgentSpec().replace(network="table", learner="tabular")
    assert tabular.buffer is None
    assert tabular.replace(learner="replay").buffer == parts.Uniform()


def test_an_unknown_preset_gets_a_suggestion():
    with pytest.raises(rlkit.RlkitError, match="Did you mean 'double-dqn'"):
        rlkit.preset("double_dqn")


def test_a_part_defined_in_a_script_keeps_its_fields_through_a_dump():
    class Scaled(parts.Vanilla):
        kind: Literal["scaled"] = "scaled"
        factor: float = 1.0

    spec = AgentSpec(target=Scaled(factor=3))
    assert AgentSpec(**spec.model_dump()).target == Scaled(factor=3)


def test_a_part_that_would_load_as_another_is_refused():
    class Nameless(parts.Double):
        pass

    class Impostor(parts.TargetSpec):
        kind: Literal["double"] = "double"

    with pytest.raises(ValueError, match="needs a kind of its own"):
        AgentSpec(target=Nameless())
    with pytest.raises(ValueError, match="belongs to Double"):
        AgentSpec(target=Impostor())


def test_importing_rlkit_does_not_import_torch():
    code = "import sys, rlkit; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
