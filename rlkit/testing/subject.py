"""A small agent around the part under test."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args

import torch
from pydantic import ValidationError

from rlkit.agent.spec import AgentSpec
from rlkit.core.context import Context
from rlkit.core.errors import SpecError
from rlkit.core.layout import Layout
from rlkit.engine import Actor
from rlkit.specs.files import explain
from rlkit.specs.spec import PartSpec
from rlkit.testing import strategies
from rlkit.testing.mdp import Appearance, RandomMDP

_PLACES = {
    "head": "network.head",
    "layer": "network.layer",
    "schedule": "exploration",
    "optimizer": "learner.optimizer",
    "sync": "learner.target_sync",
}
# Smooth, so that two runs which differ by rounding stay close.
_SMALL: dict[str, Any] = {
    "network": {"kind": "mlp", "hidden": [8], "activation": "tanh"},
    "learner": {
        "kind": "replay",
        "batch_size": 4,
        "learning_starts": 8,
        "train_every": 2,
        "optimizer": "sgd",
        "learning_rate": 0.02,
        "target_sync": {"kind": "polyak", "tau": 0.25},
    },
    "buffer": {"kind": "uniform", "capacity": 16},
    "exploration": 0.5,
    "gamma": 0.9,
}
_ALTERNATIVES: list[dict[str, Any]] = [
    {},
    {"buffer": None},
    {"policy": "boltzmann"},
    {"learner.target_sync": "none"},
    {"network": "table"},
    {"network": "table", "learner": "tabular", "buffer": None},
]


def small_spec(**changes: Any) -> AgentSpec:
    """A DQN that learns from its ninth step, on a tiny network and replay. `changes` are `replace`'s."""
    return AgentSpec(**_SMALL).replace(**changes)


def with_capacity(buffer: PartSpec, capacity: int) -> PartSpec:
    """`buffer` at that capacity, if it has such a field and takes the value."""
    with suppress(ValidationError):
        return buffer.replace(capacity=capacity)
    return buffer


def layout_of(mdp: RandomMDP) -> Layout:
    return strategies.layout_of(mdp.observation_space, mdp.legal.shape[1])


@dataclass(frozen=True, eq=False)
class Subject:
    part: Any
    """The spec under test."""
    hosts: tuple[AgentSpec, ...] = ()
    """Agents to try it in, if the small ones refuse it."""
    within: AgentSpec | None = None
    """The one agent to try it in."""

    @cached_property
    def agent(self) -> AgentSpec:
        """The first agent that takes the part."""
        part = with_capacity(self.part, 16) if self.part.slot == "buffer" else self.part
        place = {_PLACES.get(part.slot, part.slot): part}
        options = [partial(small_spec, **changes) for changes in _ALTERNATIVES]
        options += [partial(host.replace) for host in self.hosts]
        refusals = []
        for option in [self.within.replace] if self.within else options:
            try:
                return option(**place)
            except ValidationError as error:
                refusals.append(explain(error))
        raise SpecError(f"no agent takes the part: {refusals[0]}. Pass a spec that does as `within=`")

    @cached_property
    def appearance(self) -> Appearance:
        """The first form of observation that the agent takes."""
        refusals = []
        for appearance in get_args(Appearance):
            try:
                Actor(self.agent, self.context(layout_of(RandomMDP(observation=appearance))))
            except SpecError as error:
                refusals.append(error)
            else:
                return appearance
        raise refusals[0]

    def mdp(self) -> RandomMDP:
        return RandomMDP(masked=True, time_limit=4, reward_noise=0.1, observation=self.appearance)

    def context(self, layout: Layout, **changes: Any) -> Context:
        agent = self.agent
        facts = Context(layout, 0, agent.gamma, agent.n_steps, 1, agent.target.needs_next_action)
        return replace(facts, **changes)

    def agent_with(self, changes: Mapping[str, Any]) -> AgentSpec:
        """The agent with these changes, or without them if a part refuses."""
        with suppress(ValidationError):
            return self.agent.replace(**changes)
        return self.agent


@contextmanager
def same_draws(context: Context) -> Iterator[list[bool]]:
    """Repeatable randomness. Afterwards, the list that it gave is true if anything was drawn."""

    def states() -> list[torch.Tensor]:
        return [torch.get_rng_state(), *(stream.state.clone() for stream in context.ledger.streams)]

    drew: list[bool] = []
    with context.seeded():
        before = states()
        yield drew
        if not all(map(torch.equal, before, states())):
            drew.append(True)
