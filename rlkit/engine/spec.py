"""The spec of a whole agent, from which the engine is built."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from pydantic import Field, model_validator

from rlkit.parts.learners.replay import Replay
from rlkit.parts.networks.neural import Auto
from rlkit.parts.policies import EpsilonGreedy
from rlkit.parts.replay.uniform import Uniform
from rlkit.parts.rules import Vanilla
from rlkit.parts.schedules import Linear
from rlkit.parts.values import Scalar
from rlkit.specs import schema
from rlkit.specs.files import to_yaml
from rlkit.specs.slot_field import Slot
from rlkit.specs.slots import (
    BufferSpec,
    LearnerSpec,
    NetworkSpec,
    PolicySpec,
    ScheduleSpec,
    TargetSpec,
    ValueSpec,
)
from rlkit.specs.spec import Spec, parts_of

Loose: TypeAlias = str | Mapping[str, Any]


class AgentSpec(Spec):
    """One part for each slot. A slot takes a spec object, a dict, or a kind. The defaults are Nature DQN."""

    network: Slot[NetworkSpec] = Auto()
    """From observations to raw outputs for each action."""
    value: Slot[ValueSpec] = Scalar()
    """What those outputs mean, and their loss."""
    target: Slot[TargetSpec] = Vanilla()
    """Which next actions to back up."""
    policy: Slot[PolicySpec] = EpsilonGreedy()
    """How to act while learning."""
    exploration: Slot[ScheduleSpec] = Linear()
    """The policy's level, epsilon or temperature: a number or a schedule."""
    learner: Slot[LearnerSpec] = Replay()
    """When and how the network changes."""
    buffer: Slot[BufferSpec | None] = None
    """The replay of a learner that has one; `uniform` unless given."""
    gamma: float = Field(default=0.99, ge=0, le=1)
    """The discount."""
    n_steps: int = Field(default=1, ge=1, le=1000)
    """The rewards summed before bootstrapping."""
    average_steps: int = Field(default=0, ge=0)
    """Predict with the weights' moving average over about this many steps; 0 uses the latest weights."""
    scale_rewards: bool = False
    """Whether the network counts in units of a typical reward. Q-values stay in the env's own."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            network: NetworkSpec | Loose = ...,
            value: ValueSpec | Loose = ...,
            target: TargetSpec | Loose = ...,
            policy: PolicySpec | Loose = ...,
            exploration: ScheduleSpec | Loose | float = ...,
            learner: LearnerSpec | Loose = ...,
            buffer: BufferSpec | Loose | None = ...,
            gamma: float = ...,
            n_steps: int = ...,
            average_steps: int = ...,
            scale_rewards: bool = ...,
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _buffers_are_uniform_unless_named(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and isinstance(data.get("buffer"), Mapping):
            return {**data, "buffer": {"kind": "uniform", **data["buffer"]}}
        return data

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.learner.uses_replay and self.buffer is None:
            self.__dict__["buffer"] = Uniform()
        elif self.buffer is not None and not self.learner.uses_replay:
            raise ValueError(f"the learner {self.learner.kind!r} has no replay: leave `buffer` out")
        for part in parts_of(self):
            part.check(self)
        return self

    def replace(self, /, **changes: Any) -> Self:
        """A copy with some fields changed, validated again.

        A name may be a dotted path. A dict without `kind` changes some fields of the part in a slot;
        one with `kind` puts a new part there.
        """
        # A buffer that nobody chose follows the learner, which may be about to change.
        unchosen = self.buffer == Uniform() or changes.get("buffer", ...) is None
        return Spec.replace(self.model_copy(update={"buffer": None}) if unchosen else self, **changes)

    def to_yaml(self) -> str:
        """Every field, as the text of a spec file."""
        return to_yaml(self.model_dump(mode="json"))

    @classmethod
    def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
        """The schema of a spec file, with the kinds of every working plugin."""
        result = schema.json_schema(cls)
        result["properties"]["preset"] = {
            "type": "string",
            "description": "The preset that the file changes.",
        }
        result["properties"]["$schema"] = {"type": "string"}
        return result
