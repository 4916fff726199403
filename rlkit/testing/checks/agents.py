"""What every part promises, checked in a short run of a whole agent."""

import json
import random
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.agent.agent import Agent
from rlkit.agent.callbacks import Dispatcher
from rlkit.agent.spec import AgentSpec, SpecLike, resolve_spec
from rlkit.core.errors import UnsupportedOperationError
from rlkit.core.weights import flat_weights
from rlkit.specs.registry import resolve_part
from rlkit.specs.slots import SLOTS
from rlkit.specs.spec import parts_of
from rlkit.testing.promises import NotApplicable, Promises, require
from rlkit.testing.scripted_training import PATIENCE
from rlkit.testing.subject import Subject

of_every_spec = Promises(*SLOTS)
promise = Promises(*(slot for slot in SLOTS if slot != "schedule"))
_LEARNING_STEPS, _LONGEST_WAIT = 32, 512


def _agent(spec: AgentSpec, env: Callable[[], Any], backend: str = "eager") -> Agent:
    try:
        return Agent(env, spec, seed=0, n_envs=2, device="cpu", backend=backend)
    except UnsupportedOperationError as error:  # Any other CompileError is a fault of the part.
        raise NotApplicable(f"it runs on the eager backend: {error}") from None


def _learn(agent: Agent, until: int) -> Tensor:
    """The weights after `until` steps in all."""
    loop, envs = agent.training.turn_to_envs()  # Not `learn`, which would warn that the run is too short.
    loop.aim(until - agent.num_timesteps, None)
    loop.run(envs, Dispatcher(agent, []))
    return flat_weights(agent.network).clone()


@lru_cache(maxsize=2)
def _reference(subject: Subject) -> tuple[int, Tensor, Tensor]:
    """The length of an eager run in which every part has had its turn, and its first and last weights."""
    spec, agent = subject.agent, _agent(subject.agent, subject.mdp)
    start, steps = _learn(agent, 0), 0
    while torch.equal(_learn(agent, steps), start):
        require(steps < PATIENCE, f"no weight has changed after {PATIENCE:,} steps")
        steps += 8
    while steps < _LONGEST_WAIT and any(any(part.advise(spec, steps)) for part in parts_of(spec)):
        steps += 8
    steps += _LEARNING_STEPS
    return steps, start, _learn(agent, steps)


def _global_random_state() -> tuple[Any, ...]:
    numpy_state: Any = np.random.get_state()
    return (
        random.getstate(),
        numpy_state[1].tobytes(),
        numpy_state[2],
        torch.get_rng_state().numpy().tobytes(),
    )


@of_every_spec()
def spec_round_trips(subject: Subject) -> None:
    """The spec has a kind of its own, and comes back the same from JSON, as it must from a checkpoint."""
    base = SLOTS[subject.part.slot]
    dumped = resolve_part(base, subject.part).model_dump(mode="json")
    back = resolve_part(base, json.loads(json.dumps(dumped)))
    require(back.model_dump() == subject.part.model_dump(), f"it comes back as {back!r}")


@promise()
def a_seed_fixes_the_run(subject: Subject) -> None:
    """Two agents with one seed learn the same weights, and no global random state is touched."""
    steps, _, expected = _reference(subject)
    before = _global_random_state()
    gap = (_learn(_agent(subject.agent, subject.mdp), steps) - expected).abs().max()
    require(_global_random_state() == before, "it drew from a global generator. Use context.stream()")
    require(gap == 0, "the weights of two runs differ by up to {}", gap)


@promise()
def state_round_trips(subject: Subject) -> None:
    """An agent that is saved and loaded in mid-run ends with the same weights as one that is not."""
    steps, _, expected = _reference(subject)
    agent = _agent(subject.agent, subject.mdp)
    _learn(agent, steps - _LEARNING_STEPS // 2 - 2)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        agent.save(path := Path(folder, "agent.rlkit"))
        resumed = Agent.load(path, subject.mdp, device="cpu", backend="eager")
        gap = (_learn(resumed, steps) - expected).abs().max()
    advice = "Take tensors from context.zeros(), or give the part a state_dict()"
    require(gap == 0, "the resumed run's weights differ by up to {}. " + advice, gap)


@promise()
def steps_can_be_traced(subject: Subject) -> None:
    """Traced methods read no tensor's value in Python, and keep what changes in tensors."""
    _agent(subject.agent, subject.mdp, "numba")


@promise()
def compiled_equals_eager(subject: Subject) -> None:
    """The Numba backend learns the same weights as eager torch, up to rounding."""
    compiled = _agent(subject.agent, subject.mdp, "numba")
    steps, start, expected = _reference(subject)
    _learn(compiled, 8)
    require(
        compiled.training.trainer.compiler.traces == 1,
        "a traced method reads a Python value that changes at every step, such as the clock, so it cannot "
        "stay compiled. Keep the value in a tensor, or use context.scheduled()",
    )
    gap, moved = (_learn(compiled, steps) - expected).norm(), (expected - start).norm()
    require(
        gap <= 1e-3 * moved + 1e-6, "the weights move by {} in all, and the two runs differ by {}", moved, gap
    )


def assert_compiled_equals_eager(spec: SpecLike) -> None:
    """Run a whole agent briefly on both backends, in an env with masks, and compare what they learn.

    Raises `ConformanceError` if they differ, and `NotApplicable` if Numba lacks one of its operations.
    """
    agent = resolve_spec(spec)
    compiled_equals_eager(Subject(agent.target, within=agent))
