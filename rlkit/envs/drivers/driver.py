"""What `Envs` needs from each kind of env, and what the kinds have in common."""

import re
from typing import TYPE_CHECKING, Any, Literal, Protocol

import gymnasium

from rlkit.envs.spaces.actions import MASK_KEY

if TYPE_CHECKING:
    from rlkit.envs.envs import Envs

MASK_METHOD = "action_masks"
LATE_MASK = f"info[{MASK_KEY!r}] came from step but not from reset. Return it from both"
MaskSource = Literal["key", "info", "method"] | None

_KEEP_OBSERVATIONS = {
    *("ClipReward", "ClipRewardEnv", "Monitor", "NormalizeReward", "OrderEnforcing", "PassiveEnvChecker"),
    *("RecordEpisodeStatistics", "RecordVideo", "TimeLimit", "TransformReward", "ActionMasker"),
    *("DictInfoToList", "VecCheckNan", "VecMonitor", "VecVideoRecorder"),
}


class EnvFacts(Protocol):
    """What is known of an env, whatever steps it."""

    source: Any
    n_envs: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    layers: list[str]
    """The class names of the wrappers and the env, outermost first."""
    stack_axis: int | None
    time_limit: int | None
    can_restart: bool
    """Whether one env can be reset with a seed while the others go on."""


class Driver(EnvFacts, Protocol):
    """Steps one kind of env, and writes what happens into the arrays of an `Envs`.

    It keeps no reference to the `Envs`: a cycle would leave ALE's threads to the garbage collector, which
    can crash if it comes upon them in a forked process.
    """

    mask_source: MaskSource
    """Known after the first reset."""

    def attach(self, envs: "Envs") -> None: ...

    def reset(self, envs: "Envs", seed: int) -> None:
        """Resets env i with `seed + i`."""

    def restart(self, envs: "Envs", env: int, seed: int) -> None: ...

    def step(self, envs: "Envs") -> int:
        """Returns the number of live transitions."""

    def render(self) -> Any: ...

    def close(self) -> None: ...


def find_mask_source(in_observation: bool, in_info: bool, has_method: bool) -> MaskSource:
    return "key" if in_observation else "info" if in_info else "method" if has_method else None


def layer_names(description: str) -> list[str]:
    """Reads `str(env)`, which is all that an env in another process can tell of its wrappers."""
    return re.findall(r"<([\w/.-]+)", description)


def find_stack_axis(layers: list[str]) -> int | None:
    """0 if the last layer to change the observation is one that stacks frames along a new first axis."""
    outermost = next((name for name in layers if name not in _KEEP_OBSERVATIONS), None)
    return 0 if outermost in ("FrameStackObservation", "AtariVectorEnv") else None


def keeps_observations(layer: str) -> bool:
    return layer in _KEEP_OBSERVATIONS
