"""Every rule x value model x head x buffer x n-step, with masks, runs on Numba as it does on eager torch.

By default a seeded sample runs. `RLKIT_FULL=1` runs the whole.
"""

import os
import random
from itertools import product

import pytest
from pydantic import ValidationError

from rlkit.specs.files import explain
from rlkit.specs.registry import kinds
from rlkit.specs.slots import BufferSpec, HeadSpec, TargetSpec, ValueSpec
from rlkit.testing import assert_compiled_equals_eager, small_spec

MATRIX = list(
    product(*(sorted(kinds(base)) for base in (TargetSpec, ValueSpec, HeadSpec, BufferSpec)), (1, 3))
)
SAMPLE = MATRIX if os.environ.get("RLKIT_FULL") else random.Random(0).sample(MATRIX, 12)


def spec_unless_refused(target, value, head, buffer, n_steps):
    try:
        return small_spec(
            target=target,
            value=value,
            network={"head": head},
            buffer={"kind": buffer, "capacity": 16},
            n_steps=n_steps,
        )
    except ValidationError as error:
        reason = str(explain(error))
    assert any(kind in reason for kind in (target, value, head, buffer)), reason
    return None


def test_every_combination_is_valid_or_refused_with_a_reason():
    valid = [combination for combination in MATRIX if spec_unless_refused(*combination)]
    assert {part for combination in valid for part in combination} == {p for row in MATRIX for p in row}


@pytest.mark.parametrize("combination", SAMPLE, ids=lambda combination: "-".join(map(str, combination)))
def test_a_valid_combination_runs_on_numba_and_matches_eager(combination):
    if (spec := spec_unless_refused(*combination)) is None:
        pytest.skip("refused at validation")
    assert_compiled_equals_eager(spec)
