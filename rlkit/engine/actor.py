"""The one way to choose an action: in training, in `predict`, in an evaluation and in an exported graph."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlkit.core.attributes import tensors_of
from rlkit.core.backup import hide_illegal
from rlkit.core.clock import Clock
from rlkit.core.context import Context, Ledger
from rlkit.core.data import Observation, blank_observation, copied
from rlkit.core.errors import SpecError
from rlkit.core.layout import Layout
from rlkit.core.metrics import TD_ERROR, Metrics
from rlkit.core.objective import Objective, times
from rlkit.core.protocols import Policy, ValueModel
from rlkit.core.random import Stream
from rlkit.core.torch_modes import plain_torch
from rlkit.core.weights import flat_weights
from rlkit.engine.averaging import WeightAverage
from rlkit.engine.devices import CPU, gains_from_gpu, parse_device
from rlkit.engine.edits.networks import Networks, copy_everything
from rlkit.engine.policies import OnePerRow, Undisturbed, keeps_state
from rlkit.engine.reward_scale import RewardScale, takes_any_unit
from rlkit.engine.spec import AgentSpec
from rlkit.parts.networks.tables import QTable

_EDITS = "edits"


class Decision(NamedTuple):
    q: Tensor
    """`[B, A]`, illegal actions included."""
    action: Tensor
    """`[B]`: an index."""


@dataclass(frozen=True)
class NoiselessQ:
    """Traced. Q-values `[B, A]` from an actor's network or a copy of it. It can be copied alone."""

    value: ValueModel
    streams: Ledger
    no_draws: Stream
    unit: Tensor | None

    def __call__(self, network: nn.Module, obs: Observation) -> Tensor:
        with self.streams.drawing_from(self.no_draws, deterministic=True):
            return times(_q(self.value, network, obs), self.unit)


def _q(value: ValueModel, network: nn.Module, obs: Observation) -> Tensor:
    return value.atoms(network(copied(obs))).mean()


class Actor:
    """The network, the value model and the policy. It needs no env and no replay."""

    def __init__(self, spec: AgentSpec, context: Context) -> None:
        self.spec, self.context = spec, context
        self.network = self._build_network(context)
        self.value = context.build("value", spec.value)
        self._value_weights = self._gather_value_weights()
        self.policy = context.build("policy", spec.policy)
        spare = replace(context, ledger=Ledger(metrics=Metrics(is_muted=True)))
        self._policy_keeps_state = keeps_state(
            spare.build("policy", spec.policy.model_copy(deep=True)), spare
        )
        self._onlooker: Policy = Undisturbed(self.policy) if self._policy_keeps_state else self.policy
        self.level = context.scheduled(spec.exploration)
        self._no_draws = Stream(0, context.device)
        # A table's entries are in the env's units, as its `initial` is.
        scales = spec.scale_rewards and not isinstance(self.network, QTable) and takes_any_unit(spec, context)
        self.reward_scale = RewardScale(context.child("reward-scale")) if scales else None
        self._unit = self.reward_scale.unit if self.reward_scale else None
        self.noiseless_q = NoiselessQ(self.value, context.ledger.sharing(), self._no_draws, self._unit)
        self._check_outputs()
        self.average: WeightAverage | None = None
        """Set by the trainer, if the spec asks for one."""
        self.networks = Networks(self.network, self._check_outputs)
        self._is_in_a_step = False
        """An env may ask the agent something as it steps. The weights that train then stay in place."""

    @torch.no_grad()
    def __call__(
        self, obs: Observation, mask: Tensor | None, stream: Stream | None, policy: Policy | None = None
    ) -> Decision:
        """Traced. Draws each action with `stream`; with none, takes the best legal one.

        Only training passes a `policy`, that of `policy_for`, and so changes a policy's state.
        """
        if stream is None:
            q = self.noiseless_q(self.network, obs)
            return Decision(q, (q if mask is None else hide_illegal(q, mask)).argmax(-1))
        q = _q(self.value, self.network, obs)
        legal = torch.ones_like(q, dtype=torch.bool) if mask is None else mask
        probs = (policy or self._onlooker).probabilities(
            hide_illegal(q, legal), legal.clone(), self.level.clone()
        )
        # A user's policy may have overlooked the mask, and the env must not pay for that.
        return Decision(times(q, self._unit), stream.choice(torch.where(legal, probs, 0.0)))

    def exploration_level(self) -> float:
        schedule = self.spec.exploration
        return schedule.level(getattr(self.context.clock, schedule.unit))

    def policy_for(self, context: Context) -> Policy:
        """For acting in the envs of a training context."""
        if not self._policy_keeps_state or context.n_envs == 1:
            return self.policy
        alone = replace(context, n_envs=1).child("policies")
        others = [
            alone.build(str(env), self.spec.policy.model_copy(deep=True)) for env in range(1, context.n_envs)
        ]
        return OnePerRow([self.policy, *others])

    def lend_network(self) -> nn.Module:
        """The network, for a user who may keep it and change it."""
        if self.average and not self._is_in_a_step:
            self.average.show(True)
        return self.networks.lend(self.network)

    def prepare(self, to_train: bool) -> None:
        """Take in what a user did to the network, and give it the weights that train or that predict."""
        if self.networks.watch:
            self.networks.take_in()
        self._is_in_a_step |= to_train
        if self.average:
            self.average.show(not self._is_in_a_step)

    def pause_training(self, ran_eagerly: bool) -> None:
        """A user's code runs next."""
        self._is_in_a_step = False
        if self.networks.watch:
            if self.average:
                self.average.show(True)
            self.networks.publish()
            if ran_eagerly:
                self.networks.pass_over_own_changes()

    def state_dict(self) -> dict[str, Any]:
        self.prepare(to_train=False)
        edits = self.networks.edits()
        return self.context.ledger.state_dict() | ({_EDITS: edits} if edits else {})

    @plain_torch()
    def imitate(self, network: nn.Module) -> None:
        """Give a new actor's network the layers, hooks and state of another."""
        if not isinstance(network, nn.Module):
            raise SpecError(f"network must be a torch.nn.Module object, not {network!r}")
        copy_everything(network, self.network)

    @plain_torch()
    def load_state_dict(self, state: dict[str, Any], network: nn.Module | None = None) -> None:
        """Into a new actor, which first imitates `network`."""
        if network is not None:
            self.imitate(network)
        self.networks.take_edits(state.get(_EDITS, {}))
        parts = {path: part for path, part in state.items() if path != _EDITS}
        self.context.ledger.load_state_dict(parts, self.context.device)

    def copy_network(self, context: Context) -> nn.Module:
        """A learner that is built again gets the copy that it had."""
        if (kept := context.ledger.parts.get(context.child("network").path)) in self.networks.copies:
            return kept
        # The first network's claim on memory already counts this one.
        with context.ledger.memory.unclaimed(), plain_torch():
            return self.networks.add_copy(self._build_network(context))

    def spare_network(self) -> nn.Module:
        """A copy that no checkpoint holds."""
        return self.copy_network(replace(self.context, ledger=self.context.ledger.sharing()))

    def objective(self, context: Context) -> Objective:
        rule = context.build("target", self.spec.target)
        return Objective(
            rule,
            self.value,
            self._onlooker,
            self.level,
            self._value_weights,
            self._unit,
            context.metric(TD_ERROR),
        )

    def _gather_value_weights(self) -> nn.ParameterList:
        tensors = tensors_of(self.context.ledger.attributes({"value": self.value}).values())
        tensors += self.value.parameters() if isinstance(self.value, nn.Module) else []
        weights = nn.ParameterList(
            one for one in dict.fromkeys(tensors) if isinstance(one, nn.Parameter) and one.requires_grad
        )
        flat_weights(weights)
        return weights

    def _build_network(self, context: Context) -> nn.Module:
        # Every copy starts from the same draws, so that random tensors outside its state are equal too.
        network: nn.Module = context.build("network", self.spec.network, self.spec.value, seeded_as="network")
        network.eval()
        flat_weights(network)  # Now, before any compiled step holds the parameters' addresses.
        return network

    def _check_outputs(self) -> None:
        context = self.context
        expected = (2, context.layout.n_actions, self.spec.value.outputs)
        with torch.no_grad(), context.ledger.drawing_from(self._no_draws, True), context.seeded():
            shape = tuple(self.network(blank_observation(context.layout, 2, context.device)).shape)
        if shape != expected:
            raise SpecError(
                f"network {self.spec.network.kind!r} gives {shape} for two observations, but value "
                f"{self.spec.value.kind!r} needs [batch, actions, outputs] = {expected}"
            )


@plain_torch()
def build_actor(
    spec: AgentSpec,
    layout: Layout,
    seed: int,
    clock: Clock,
    device: str | torch.device,
    backend: str,
    encoder: nn.Module | None,
) -> Actor:
    """On `auto`, the actor is built on the CPU, and again on a GPU if its size calls for one."""
    if not isinstance(encoder, nn.Module | None):
        raise SpecError(f"encoder must be a torch.nn.Module object, not {encoder!r}")
    facts = partial(
        Context,
        layout,
        seed,
        spec.gamma,
        spec.n_steps,
        needs_next_action=spec.target.needs_next_action,
        clock=clock,
        encoder=encoder,
    )
    actor = Actor(spec, facts(device=CPU if device == "auto" else parse_device(device)))
    may_move = device == "auto" and backend != "numba" and torch.cuda.is_available()
    if may_move and (backend == "cuda-graph" or gains_from_gpu(actor.network, layout)):
        return Actor(spec, facts(device=parse_device("cuda")))
    return actor
