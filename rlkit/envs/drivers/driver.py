"""What `Envs` needs from each kind of env, and what the kinds have in common."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import gymnasium

from rlkit.envs.record import StepRecord
from rlkit.envs.spaces.actions import MASK_KEY

MASK_METHOD = "action_masks"
LATE_MASK = f"info[{MASK_KEY!r}] came from step but not from reset. Return it from both"
MaskSource = Literal["key", "info", "method"] | None

_KEEP_OBSERVATIONS = {
    *("ClipReward", "ClipRewardEnv", "Monitor", "NormalizeReward", "OrderEnforcing", "PassiveEnvChecker"),
    *("RecordEpisodeStatistics", "RecordVideo", "TimeLimit", "TransformReward", "ActionMasker"),
    *("DictInfoToList", "VecCheckNan", "VecMonitor", "VecVideoRecorder"),
}


class Facts(NamedTuple):
    """What is known of an env, whatever steps it."""

    n_envs: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    layers: list[str]
    """The class names of the wrappers and the env, outermost first, and then its id if it has one."""
    stack_axis: int | None
    time_limit: int | None

    @property
    def counts_lives(self) -> bool:
        """Whether an ending is the end of a game only if a monitor reports it."""
        return "EpisodicLifeEnv" in self.layers and "Monitor" in self.layers


class Purpose(NamedTuple):
    trains: bool
    """Otherwise nothing is kept for resuming, and final states do not matter."""
    obeys_masks: bool
    """Otherwise only a mask within the observation counts."""


class Driver(Protocol):
    """Steps one kind of env, and writes what happens into a `StepRecord`."""

    source: Any
    facts: Facts
    mask_source: MaskSource
    """Known after the first reset."""
    infos: Any
    last: list[bool]
    """The envs that need not start another episode after this one."""

    def attach(self, record: StepRecord, purpose: Purpose) -> None: ...

    def reset(self, seed: int | None) -> None:
        """With a seed, env i gets `seed + i`."""

    def step(self) -> int:
        """Returns the number of live transitions."""

    def observation(self, env: int) -> Any:
        """Where one env stands, as the env itself gave it."""

    def state_dict(self) -> dict[str, Any]: ...

    def decline(self, state: dict[str, Any]) -> str | None:
        """Why `state` cannot be restored, if that is plain before trying.

        The envs then keep their first episodes, and their generators go on from the saved ones.
        """

    def restore(self, state: dict[str, Any]) -> None:
        """The record holds the saved place, and a replayed env writes over it. May raise anything."""

    def render(self) -> Any: ...

    @property
    def close(self) -> Callable[[], Any]: ...


def find_mask_source(record: StepRecord, purpose: Purpose, in_info: bool, has_method: bool) -> MaskSource:
    if record.spaces.has_mask_key:
        return "key"
    return None if not purpose.obeys_masks else "info" if in_info else "method" if has_method else None


def find_stack_axis(layers: list[str]) -> int | None:
    """0 if the last layer to change the observation is one that stacks frames along a new first axis."""
    outermost = next((name for name in layers if name not in _KEEP_OBSERVATIONS), None)
    return 0 if outermost in ("FrameStackObservation", "AtariVectorEnv") else None


def keeps_observations(layer: str) -> bool:
    return layer in _KEEP_OBSERVATIONS
