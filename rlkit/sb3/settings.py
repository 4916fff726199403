"""The constructor's arguments, and the `AgentSpec` that means the same."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from gymnasium import spaces
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from rlkit.agent.spec import AgentSpec
from rlkit.core.errors import SpecError
from rlkit.sb3.parts import Progress, interpolate
from rlkit.sb3.policy_kwargs import PolicyKwargs
from rlkit.specs.files import explain
from rlkit.specs.spec import PartSpec, Spec

_POLICY_CLASSES = {
    f"<class 'stable_baselines3.dqn.policies.{name}'>": name.replace("DQN", "Mlp")
    for name in ("DQNPolicy", "CnnPolicy", "MultiInputPolicy")
}
_PLAIN_BUFFERS = (
    "stable_baselines3.common.buffers.ReplayBuffer",
    "stable_baselines3.common.buffers.DictReplayBuffer",
)
_SLOTS = ("target", "head", "buffer", "value", "layer")
_SAMPLES = 201
Share = Annotated[float, Field(ge=0, le=1)]


class Unit(StrEnum):
    STEP = "step"
    EPISODE = "episode"


class TrainFreq(NamedTuple):
    frequency: PositiveInt
    unit: Unit


@dataclass(frozen=True)
class Sampled:
    """What a file keeps of a function of the remaining progress: its levels from the start to the end."""

    levels: tuple[float, ...]

    @classmethod
    def of(cls, function: Callable[[float], float]) -> Self:
        return cls(tuple(float(function(index / (_SAMPLES - 1))) for index in reversed(range(_SAMPLES))))

    def __call__(self, progress_remaining: float) -> float:
        return interpolate(self.levels, max(0.0, 1 - progress_remaining))


class Settings(Spec):
    """`DQN`'s arguments, without the env and the device. The defaults are in its signature."""

    policy: Literal["MlpPolicy", "CnnPolicy", "MultiInputPolicy"]
    learning_rate: NonNegativeFloat | Callable[[float], float]
    buffer_size: PositiveInt
    learning_starts: NonNegativeInt
    batch_size: PositiveInt
    tau: Share
    gamma: Share
    train_freq: TrainFreq
    gradient_steps: int
    replay_buffer_class: None
    replay_buffer_kwargs: None
    optimize_memory_usage: bool
    n_steps: PositiveInt
    target_update_interval: NonNegativeInt
    exploration_fraction: NonNegativeFloat
    exploration_initial_eps: Share
    exploration_final_eps: Share
    max_grad_norm: PositiveFloat | None
    stats_window_size: PositiveInt
    tensorboard_log: str | None
    policy_kwargs: PolicyKwargs
    verbose: int | bool
    seed: NonNegativeInt | None
    target: Any
    head: Any
    buffer: Any
    value: Any
    layer: Any
    backend: str

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(arguments)
        except ValidationError as error:
            raise explain(error) from None

    @field_validator("policy", mode="before")
    @classmethod
    def _policy_by_name(cls, policy: Any) -> Any:
        if isinstance(policy, type) and str(policy) not in _POLICY_CLASSES:
            raise ValueError(
                f"{policy.__name__} is a policy class of your own, which is not supported. Pass 'MlpPolicy', "
                "'CnnPolicy' or 'MultiInputPolicy', with a features_extractor_class or head='dueling'"
            )
        return _POLICY_CLASSES.get(str(policy), policy)

    @field_validator("learning_rate", mode="before")
    @classmethod
    def _rate_from_file(cls, rate: Any) -> Any:
        if isinstance(rate, Mapping):
            return Sampled(Progress(levels=rate["levels"]).levels)
        return rate

    @field_validator("train_freq", mode="before")
    @classmethod
    def _frequency_and_unit(cls, given: Any) -> Any:
        if not isinstance(given, tuple | list):
            return given, "step"
        return tuple(getattr(item, "value", item) for item in given)

    @field_validator("replay_buffer_class", mode="before")
    @classmethod
    def _plain_buffer(cls, given: Any) -> None:
        if given is not None and str(given) not in [f"<class '{name}'>" for name in _PLAIN_BUFFERS]:
            raise ValueError(
                f"{given!r} is not supported. Use n_steps= for n-step returns, and buffer= for another kind "
                "of replay, such as 'rainbow.prioritized'. There is no hindsight replay"
            )

    @field_validator("replay_buffer_kwargs", mode="before")
    @classmethod
    def _plain_buffer_options(cls, given: Any) -> None:
        if given and given != {"handle_timeout_termination": True}:
            raise ValueError(
                f"{given!r} is not supported. Use n_steps= and buffer=. A time limit never counts as a "
                "termination: have the env terminate if it should"
            )

    @field_validator("optimize_memory_usage")
    @classmethod
    def _memory_is_always_saved(cls, wanted: bool) -> bool:
        if wanted:
            raise ValueError("leave it out: the replay already keeps each frame of an image only once")
        return wanted

    @field_validator("max_grad_norm", mode="before")
    @classmethod
    def _infinity_never_clips(cls, norm: Any) -> Any:
        return None if norm == math.inf else norm

    @field_validator("tensorboard_log", mode="before")
    @classmethod
    def _path_as_text(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @field_validator("policy_kwargs", mode="before")
    @classmethod
    def _none_is_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    def to_json(self) -> dict[str, Any]:
        fields = {**dict(self), "policy_kwargs": self.policy_kwargs.to_json(), "backend": "auto"}
        fields["train_freq"] = (self.train_freq.frequency, self.train_freq.unit.value)
        if callable(self.learning_rate):
            fields["learning_rate"] = {"levels": Sampled.of(self.learning_rate).levels}
        for slot in _SLOTS:
            if isinstance(fields[slot], PartSpec):
                fields[slot] = fields[slot].model_dump(mode="json")
        return fields

    def steps_per_round(self, n_envs: int) -> int:
        """Stable-Baselines3 counts `train_freq` in steps of all the envs together."""
        return n_envs * (self.train_freq.frequency if self.train_freq.unit == "step" else 1)

    def spec(
        self,
        view: spaces.Space,
        channels_last: tuple[str, ...],
        n_envs: int,
        normalized: tuple[str, ...] | None,
    ) -> AgentSpec:
        """`normalized` are the leaves that a `VecNormalize` changes, or None if there is none."""
        frequency, unit = self.train_freq
        buffer = self._buffer(n_envs)
        if normalized is not None:
            buffer = {
                "kind": "sb3.normalized",
                "capacity": buffer["capacity"],
                "inner": buffer,
                "leaves": normalized,
            }
        network = self.policy_kwargs.network(self.policy, view)
        try:
            return AgentSpec(
                network={**network, "channels_last": channels_last, "head": self.head, "layer": self.layer},
                value=_with_defaults(self.value, "scalar", criterion="huber"),
                target=self.target,
                exploration=Progress(levels=(0.0,)),
                learner={
                    "kind": "replay",
                    "optimizer": self.policy_kwargs.optimizer(),
                    "learning_rate": self._rate(),
                    "max_grad_norm": self.max_grad_norm,
                    "batch_size": self.batch_size,
                    "learning_starts": self.learning_starts,
                    "train_every": frequency * n_envs if unit == "step" else frequency,
                    "train_unit": f"{unit}s",
                    "updates": self.gradient_steps if self.gradient_steps >= 0 else "per-step",
                    "target_sync": {
                        "kind": "periodic",
                        "every": max(self.target_update_interval // n_envs, 1) * n_envs,
                        # Zero in float32. Batch statistics are still copied, as there.
                        "tau": self.tau or sys.float_info.min,
                    },
                },
                buffer=buffer,
                gamma=self.gamma,
                n_steps=self.n_steps,
            )
        except ValidationError as error:
            raise explain(error) from None

    def _rate(self) -> Progress | float:
        if not callable(rate := self.learning_rate):
            return rate
        levels = Sampled.of(rate).levels
        if wrong := [level for level in levels if not 0 <= level < math.inf]:
            raise SpecError(f"learning_rate gives {wrong[0]}, but must be finite and not negative throughout")
        return Progress(levels=levels, function=rate)

    def _buffer(self, n_envs: int) -> dict[str, Any]:
        fields = dict(PartSpec.expand(self.buffer or "uniform"))
        if fields.get("capacity") is not None:
            raise SpecError(f"buffer has the capacity {fields['capacity']}. Give that as buffer_size")
        return {"kind": "uniform", **fields, "capacity": max(self.buffer_size // n_envs, 1) * n_envs}


def _with_defaults(part: Any, kind: str, **defaults: Any) -> Any:
    """`part` with `defaults` filled in, if it is of that `kind`, which is also the default."""
    fields = PartSpec.expand(part or kind)
    if isinstance(fields, Mapping) and fields.get("kind", kind) == kind:
        return {"kind": kind, **defaults, **fields}
    return fields
