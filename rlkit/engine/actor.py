"""The part of an agent that predicts: it needs no env and no replay."""

from functools import partial

import torch
from torch import Tensor, nn

from rlkit.agent.spec import AgentSpec
from rlkit.core.backup import hide_illegal
from rlkit.core.clock import Clock
from rlkit.core.context import Context
from rlkit.core.data import Observation, blank_observation
from rlkit.core.errors import SpecError
from rlkit.core.layout import Layout
from rlkit.core.objective import Objective
from rlkit.core.random import Stream
from rlkit.core.weights import flat_weights
from rlkit.engine.devices import CPU, gains_from_gpu, parse_device
from rlkit.engine.network_edits import Anchor


class Model:
    """The network, the value model and the policy. Its methods on tensors are traced."""

    def __init__(self, spec: AgentSpec, context: Context) -> None:
        self.spec, self.context = spec, context
        self.network = self._build_network(context)
        self.value = context.build("value", spec.value)
        self.policy = context.build("policy", spec.policy)
        self.level = context.scheduled(spec.exploration)
        self._check_outputs()
        self.anchor = Anchor(self.network)

    def _build_network(self, context: Context) -> nn.Module:
        # Every copy starts from the same draws, so that random tensors outside its state are equal too.
        network: nn.Module = context.build("network", self.spec.network, self.spec.value, seeded_as="network")
        network.eval()
        flat_weights(network)  # Now, before any compiled step holds the parameters' addresses.
        return network

    def _check_outputs(self) -> None:
        context = self.context
        expected = (2, context.layout.n_actions, self.spec.value.outputs)
        with torch.no_grad(), context.ledger.drawing_from(Stream(0, context.device), True), context.seeded():
            shape = tuple(self.network(blank_observation(context.layout, 2, context.device)).shape)
        if shape != expected:
            raise SpecError(
                f"network {self.spec.network.kind!r} gives {shape} for two observations, but value "
                f"{self.spec.value.kind!r} needs [batch, actions, outputs] = {expected}"
            )

    def copy_network(self, context: Context) -> nn.Module:
        # The first network's claim on memory already counts this one.
        with context.ledger.memory.unclaimed():
            network = self._build_network(context)
        network.load_state_dict(self.network.state_dict())
        return network

    def objective(self, context: Context) -> Objective:
        return Objective(context.build("target", self.spec.target), self.value, self.policy, self.level)

    def exploration_level(self) -> float:
        """Not traced."""
        schedule = self.spec.exploration
        return schedule.level(getattr(self.context.clock, schedule.unit))

    @torch.no_grad()
    def q_values(self, obs: Observation) -> Tensor:
        """`[B, A]`."""
        return self.value.atoms(self.network(obs)).mean()

    def explore(self, q: Tensor, mask: Tensor, stream: Stream) -> Tensor:
        """Actions `[B]` drawn from the policy at its current level."""
        probs = self.policy.probabilities(hide_illegal(q, mask), mask, self.level)
        # A user's policy may have overlooked the mask, and the env must not pay for that.
        return stream.choice(torch.where(mask, probs, 0.0) if self.context.layout.masked else probs)


def build_model(
    spec: AgentSpec,
    layout: Layout,
    seed: int,
    clock: Clock,
    device: str | torch.device,
    backend: str,
    encoder: nn.Module | None,
) -> Model:
    """On `auto`, the model is built on the CPU, and again on a GPU if its size calls for one."""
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
    model = Model(spec, facts(device=CPU if device == "auto" else parse_device(device)))
    may_move = device == "auto" and backend != "numba" and torch.cuda.is_available()
    if may_move and (backend == "cuda-graph" or gains_from_gpu(model.network, layout)):
        return Model(spec, facts(device=parse_device("cuda")))
    return model
