"""The promises of a learner. Each compares two runs on the same script that differ in one thing."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from hypothesis import strategies as st
from torch import Tensor

from rlkit.core.data import Batch, Transition
from rlkit.testing import strategies
from rlkit.testing.promises import NotApplicable, Promises, require, require_close
from rlkit.testing.scripted_training import ScriptedTraining, script
from rlkit.testing.subject import Subject

promise = Promises("learner", cost=12, seed=strategies.seeds(), n_steps=st.sampled_from([3, 1]))
_ENVS = 4


@lru_cache(maxsize=4)
def _usual(subject: Subject, seed: int, n_steps: int) -> ScriptedTraining:
    return ScriptedTraining(subject, script(subject, seed, _ENVS), n_steps).run_until_learning()


def _variant(
    subject: Subject,
    seed: int,
    n_steps: int,
    change: Callable[[Transition], dict[str, Any]] = lambda _: {},
    **options: Any,
) -> ScriptedTraining:
    """As long as the usual run, with some columns of the script changed."""
    cycle = script(subject, seed, _ENVS)
    training = ScriptedTraining(subject, cycle._replace(**change(cycle)), n_steps, **options)
    return training.run(_usual(subject, seed, n_steps).time)


def _scrambled(column: Any, where: Tensor) -> Tensor:
    """`column` with the rows of other times and envs in the places `where`."""
    return torch.where(
        where.reshape(*where.shape, *[1] * (column.ndim - 2)), column.roll((1, 1), (0, 1)), column
    )


def _require_same_weights(first: ScriptedTraining, second: ScriptedTraining, cause: str) -> None:
    gap = (first.weights - second.weights).abs().max()
    require(gap < 1e-6, cause + " changes the weights by up to {}", gap)


def _require_replay(subject: Subject) -> None:
    if not subject.part.uses_replay:
        raise NotApplicable("the learner has no replay")


def _fits(training: ScriptedTraining) -> list[Any]:
    if not training.objective.fits:
        raise NotApplicable("the learner never calls Objective.loss")
    return training.objective.fits


@promise()
def termination_never_bootstraps(subject: Subject, seed: int, n_steps: int) -> None:
    """The observation after a termination does not affect what is learned."""
    other = _variant(subject, seed, n_steps, lambda t: {"next_obs": _scrambled(t.next_obs, t.terminated)})
    _require_same_weights(_usual(subject, seed, n_steps), other, "another observation after each termination")


@promise()
def truncation_bootstraps(subject: Subject, seed: int, n_steps: int) -> None:
    """The final observation at a time limit does affect what is learned."""
    other = _variant(subject, seed, n_steps, lambda t: {"next_obs": _scrambled(t.next_obs, t.truncated)})
    same = torch.equal(_usual(subject, seed, n_steps).weights, other.weights)
    require(not same, "another final observation at each truncation changes no weight")


@promise()
def rows_that_are_not_live_never_matter(subject: Subject, seed: int, n_steps: int) -> None:
    """Nothing is learned from a step that an env spent on a reset."""

    def change(cycle: Transition) -> dict[str, Any]:
        return {name: _scrambled(getattr(cycle, name), ~cycle.live) for name in ("obs", "reward", "next_obs")}

    other = _variant(subject, seed, n_steps, change)
    _require_same_weights(_usual(subject, seed, n_steps), other, "other contents in rows that are not live")


@promise()
def masked_actions_never_matter(subject: Subject, seed: int, n_steps: int) -> None:
    """The value of an action that is never legal does not affect what is learned."""
    other = _variant(subject, seed, n_steps, illegal_value=100.0)
    _require_same_weights(_usual(subject, seed, n_steps), other, "adding 100 to an illegal action's value")


@promise()
def targets_never_cross_episodes_or_envs(subject: Subject, seed: int, n_steps: int) -> None:
    """With the weights held still, no target depends on another episode's rewards, after any kind of end."""
    _fits(_usual(subject, seed, n_steps))
    runs = (
        _variant(subject, seed, n_steps, frozen=True),
        _variant(subject, seed, n_steps, lambda t: {"reward": t.reward + 100 * t.action}, frozen=True),
    )
    first, second = (
        torch.cat([target.mean()[(action == 0) & (weight > 0)] for action, weight, target in _fits(run)])
        for run in runs
    )
    gap = (first - second).abs()
    require(
        gap < 1e-3, "adding 100 to other episodes' rewards moves targets by {}", gap.sort(descending=True)[0]
    )


@promise()
def no_gradient_reaches_the_target(subject: Subject, seed: int, n_steps: int) -> None:
    """The target that the loss is taken against is not differentiated."""
    for _, _, target in _fits(_usual(subject, seed, n_steps)):
        require(
            not (target.values.requires_grad or target.probs.requires_grad), "a target requires a gradient"
        )


@promise()
def importance_weights_scale_the_loss(subject: Subject, seed: int, n_steps: int) -> None:
    """A row with a weight of zero teaches nothing."""
    _require_replay(subject)

    def run(extra: float) -> ScriptedTraining:
        def alter(batch: Batch) -> Batch:
            return batch._replace(weight=1.0 - batch.action, reward=batch.reward + extra * batch.action)

        return _variant(subject, seed, n_steps, alter=alter)

    _require_same_weights(run(0.0), run(10.0), "another reward in rows of weight zero")


@promise()
def errors_are_free_of_importance_weights(subject: Subject, seed: int, n_steps: int) -> None:
    """The buffer is given each row's error, and that does not depend on the row's weight."""
    _require_replay(subject)
    usual = _usual(subject, seed, n_steps).buffer.errors
    require(usual, "take_errors is never called")
    light = _variant(subject, seed, n_steps, alter=lambda batch: batch._replace(weight=0.1 * batch.weight))
    require_close(
        usual[0], light.buffer.errors[0], "the first errors are {}, but {} at a tenth of the weight"
    )


@promise()
def the_replay_ratio_does_not_depend_on_n_envs(subject: Subject, seed: int, n_steps: int) -> None:
    """The same number of steps gives about the same number of updates, with two envs or with eight."""
    _require_replay(subject)
    start = _usual(subject, seed, n_steps).clock.steps
    many = ScriptedTraining(subject, script(subject, seed, 8), n_steps)
    few = ScriptedTraining(subject, script(subject, seed, 2), n_steps)
    counts = []
    for training in (many, few):
        while training.clock.steps < max(start + 16, many.clock.steps):
            training.step()
        counts.append(training.buffer.samples)
    message = f"after {many.clock.steps:,} steps, eight envs drew {counts[0]} batches, and two {counts[1]}"
    require(math.isclose(*counts, rel_tol=0.3, abs_tol=2), message)


@promise()
def a_diverging_loss_is_reported_and_not_applied(subject: Subject, seed: int, n_steps: int) -> None:
    """A loss that is not finite goes to `context.losses`, and the weights stay finite."""
    training = _variant(subject, seed, n_steps, lambda t: {"reward": torch.full_like(t.reward, math.inf)})
    require(training.weights.isfinite(), "after infinite rewards the weights are {}", training.weights)
    require(training.diverged, "context.losses never saw the infinite loss")
