"""The base class of each slot's specs. A part with no state is its own spec, and needs no `build`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from torch import Tensor, nn

from rlkit.core.clock import ScheduleUnit
from rlkit.core.context import Context
from rlkit.core.objective import Objective
from rlkit.core.protocols import (
    Learner,
    Optimizer,
    Policy,
    ReplayBuffer,
    TargetNetwork,
    TargetRule,
    ValueModel,
)
from rlkit.specs.spec import PartSpec


class TargetSpec(PartSpec):
    """A `TargetRule`: which next actions to back up."""

    slot = "target"
    needs_next_action: ClassVar[bool] = False
    """If true, the loop draws the next action before the update, and then executes that very action."""

    def build(self, context: Context) -> TargetRule:
        return cast(TargetRule, self)


class PolicySpec(PartSpec):
    """A `Policy`: how to act while learning."""

    slot = "policy"

    def build(self, context: Context) -> Policy:
        return cast(Policy, self)


class ScheduleSpec(PartSpec):
    """An `ExplorationSchedule`. A bare number is a constant."""

    slot = "schedule"
    unit: ScheduleUnit = "steps"
    """What time is counted in. `rewarded_steps` are the steps from the first reward other than zero on."""

    @abstractmethod
    def level(self, time: int) -> float: ...

    def highest(self) -> float:
        """The highest level, for range checks. Override it if the schedule is not monotonic."""
        return max(self.level(0), self.level(10**12))

    @classmethod
    def expand(cls, shorthand: Any) -> Any:
        # A number may come as text: quoted in a file, or from a reader that takes 1e-3 for a word.
        if isinstance(shorthand, int | float) or (isinstance(shorthand, str) and shorthand[:1].isdigit()):
            return {"kind": "constant", "value": shorthand}
        return super().expand(shorthand)


class ValueSpec(PartSpec):
    """A `ValueModel`: what the network's outputs mean."""

    slot = "value"
    reads_features: ClassVar[bool] = False
    """Whether `head` works on a network's features, which a table does not have."""

    @property
    def support_is_relative(self) -> bool:
        """Whether atoms with fixed values count in typical rewards, and not in the env's own units."""
        return False

    @property
    def outputs(self) -> int:
        """N, the raw outputs for each action."""
        return 1

    def head(self, context: Context, features: int, build: Callable[[int, int], nn.Module]) -> nn.Module:
        """The module from features `[B, F]` to `[B, A, N]`. `build(F, n)` makes the network's own head."""
        return build(features, self.outputs)

    def build(self, context: Context) -> ValueModel:
        return cast(ValueModel, self)


class NetworkSpec(PartSpec):
    """A `QNetwork`."""

    slot = "network"
    needs_true_bounds: ClassVar[bool] = False
    """If true, a whole number outside the bounds of its `Box` is refused."""

    @abstractmethod
    def build(self, context: Context, value: ValueSpec) -> nn.Module: ...


class HeadSpec(PartSpec):
    """How a network's last streams become one row of outputs for each action."""

    slot = "head"

    @abstractmethod
    def streams(self, n_actions: int) -> tuple[int, ...]:
        """The number of rows in each stream."""

    @abstractmethod
    def combine(self, rows: Tensor) -> Tensor:
        """Traced. The streams' rows, joined as `[B, R, N]`, give `[B, A, N]`."""


class LayerSpec(PartSpec):
    """A network's fully connected layer."""

    slot = "layer"

    @abstractmethod
    def build(self, context: Context, inputs: int, outputs: int) -> nn.Module: ...


class BufferSpec(PartSpec):
    """A `ReplayBuffer`."""

    slot = "buffer"

    @abstractmethod
    def build(self, context: Context) -> ReplayBuffer: ...


class OptimizerSpec(PartSpec):
    """An `Optimizer` of one flat vector of weights."""

    slot = "optimizer"

    @abstractmethod
    def build(self, context: Context, weights: Tensor) -> Optimizer: ...


@dataclass(frozen=True)
class LearnerParts:
    """The rest of the agent, as its learner sees it."""

    network: nn.Module
    objective: Objective
    buffer: ReplayBuffer | None
    """None unless the learner's spec sets `uses_replay`."""
    copy_network: Callable[[Context], nn.Module]
    """Builds a second network with the same weights, kept under the given context."""


class SyncSpec(PartSpec):
    """A `TargetNetwork`."""

    slot = "sync"

    @abstractmethod
    def build(self, context: Context, parts: LearnerParts) -> TargetNetwork: ...


class LearnerSpec(PartSpec):
    """A `Learner`."""

    slot = "learner"
    uses_replay: ClassVar[bool] = False
    """Whether the agent's `buffer` slot is filled and handed to the learner."""
    takes_any_unit: ClassVar[bool] = False
    """Whether all its targets and losses come from the objective, which `scale_rewards` needs."""

    def has_target_network(self, agent: Any) -> bool:
        """Whether targets come from other weights than the online ones."""
        return False

    def chains_targets(self) -> bool:
        """Whether a step's target takes in the targets of later steps, as a lambda-return does."""
        return False

    @abstractmethod
    def build(self, context: Context, parts: LearnerParts) -> Learner: ...


SLOTS: dict[str, type[PartSpec]] = {base.slot: base for base in PartSpec.__subclasses__()}
