from typing import Literal

import pytest

import rlkit
from rlkit import parts
from rlkit.specs.slots import SLOTS
from rlkit.testing import ConformanceError, Row, conformance_checks, small_spec, targets


class Overflowing(parts.TargetSpec):
    kind: Literal["suite-overflowing"] = "suite-overflowing"

    def backup(self, step):
        return parts.Backup.of_value(step, step.target_next.exp().sum(-1).log())


class NeedsAField(parts.Vanilla):
    kind: Literal["suite-needs-a-field"] = "suite-needs-a-field"
    size: int


class NeedsLongReturns(parts.Vanilla):
    kind: Literal["suite-long-returns"] = "suite-long-returns"

    def check(self, agent):
        if agent.n_steps < 2:
            raise ValueError("n_steps must be at least 2")


def check_named(name, part, **options):
    return next(check for check in conformance_checks(part, **options) if check.name == name)


def failure_of(check):
    with pytest.raises(ConformanceError) as failure:
        check.run()
    return str(failure.value)


def test_a_failure_names_the_promise_and_prints_a_small_example():
    check = check_named("targets_are_finite", Overflowing)
    message = failure_of(check)
    assert message.startswith("suite-overflowing breaks targets_are_finite")
    assert check.promise in message
    example = message.partition("Minimal example:")[2]
    assert example.count("Row(") == 1
    assert example.count("100.0") == 1


def test_a_seed_fixes_the_examples_and_more_can_be_asked_for(monkeypatch):
    def seen(**options):
        values = []
        monkeypatch.setattr(parts.Constant, "level", lambda _, time: values.append(time) or 0.0)
        check_named("levels_are_finite_and_not_negative", parts.Constant, **options).run()
        return values

    assert seen() == seen() != seen(seed=1)
    assert len(seen(examples=100)) > 3 * len(seen())


def test_every_slot_has_checks_of_its_own():
    slots = {kind: slot for slot, base in SLOTS.items() for kind in rlkit.specs.registry.kinds(base)}
    common = {"spec_round_trips", "a_seed_fixes_the_run", "state_round_trips", "steps_can_be_traced"}
    checks = conformance_checks("rlkit", skip=[*common, "compiled_equals_eager"])
    assert {slots[check.kind] for check in checks if check.name != "preset_is_valid"} == set(SLOTS)


def test_an_object_a_class_and_a_kind_give_the_same_checks():
    names = [list(map(str, conformance_checks(given))) for given in (parts.Double(), parts.Double, "double")]
    assert names[0] == names[1] == names[2]
    assert "double-termination_never_bootstraps" in names[0]


def test_a_part_that_the_small_agents_refuse_is_tried_within_the_given_one():
    assert "within=" in failure_of(check_named("state_round_trips", NeedsLongReturns))
    check_named("state_round_trips", NeedsLongReturns, within=small_spec(n_steps=2)).run()


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([NeedsAField], {}, "size.*Pass an object"),
        ([3], {}, "not 3"),
        ([], {}, "nothing to check"),
        (["nowhere.rule"], {}, "'nowhere', which is not installed"),
        (["double"], {"skip": ["rows_are_independant"]}, "Did you mean 'rows_are_independent'"),
        (["double"], {"examples": 0}, "examples must be"),
    ],
)
def test_bad_arguments_get_a_clear_error(given, options, message):
    with pytest.raises(parts.SpecError, match=message):
        conformance_checks(*given, **options)


def test_targets_match_numbers_worked_out_by_hand():
    assert targets(parts.Double(), Row(online_next=[1, 2], target_next=[5, 3])) == [3]
    assert targets(
        parts.Vanilla(), Row([9, 1], next_mask=[False, True]), Row([10, 0], reward=1, discount=0)
    ) == [1, 1]
    assert targets(parts.Sarsa(), Row([9, 1], next_action=1, discount=0.5)) == [0.5]
    assert targets(parts.ExpectedSarsa(), Row([8, 0], online_next=[1, 0]), epsilon=0.5) == [6]
