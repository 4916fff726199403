"""Conformance checks for every slot, their Hypothesis strategies, and a ground truth to measure against."""

from rlkit.testing import strategies
from rlkit.testing.checks.agents import assert_compiled_equals_eager
from rlkit.testing.checks.rules import targets
from rlkit.testing.mdp import RandomMDP
from rlkit.testing.promises import ConformanceError, NotApplicable
from rlkit.testing.strategies import Row
from rlkit.testing.subject import small_spec
from rlkit.testing.suite import Check, conformance_checks, conformance_tests
from rlkit.testing.truth import GroundTruth, compare_with_truth, ground_truth

__all__ = [
    "Check",
    "ConformanceError",
    "GroundTruth",
    "NotApplicable",
    "RandomMDP",
    "Row",
    "assert_compiled_equals_eager",
    "compare_with_truth",
    "conformance_checks",
    "conformance_tests",
    "ground_truth",
    "small_spec",
    "strategies",
    "targets",
]
