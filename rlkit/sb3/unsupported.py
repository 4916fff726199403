"""What Stable-Baselines3 offers and the face does not. Each refusal names what to use instead."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlkit.core.errors import SpecError
from rlkit.sb3.settings import Settings
from rlkit.specs.spec import suggest

_OWN_UPDATE = "Pass target=, head=, value= or buffer=, which also take parts of your own"
_INSTEAD = {
    "train": _OWN_UPDATE,
    "collect_rollouts": "Use learn, with a callback",
    "_on_step": "Use a callback",
    "_setup_model": "The constructor and DQN.load build the model",
    "_init_setup_model": "The constructor and DQN.load build the model",
    "_setup_learn": "Use learn, with a callback",
    "_sample_action": "Use rlkit.Agent, whose `policy` slot chooses actions while learning",
    "_store_transition": "Write a buffer and pass it as buffer=",
    "_update_learning_rate": "Pass a function as learning_rate",
    "lr_schedule": "Pass a function as learning_rate",
    "exploration_schedule": "Use exploration_fraction, or rlkit.Agent with any `exploration` schedule",
    "set_random_seed": "Pass seed= to the constructor or to DQN.load",
    "_last_obs": "A callback finds each observation in locals['new_obs']",
    "double_q": "Use target='double'",
    "prioritized_replay": "Use buffer='rainbow.prioritized'",
    "action_noise": "DQN explores by exploration_fraction, or with layer='rainbow.noisy'",
}
# Stable-Baselines3 builds these anew when it loads, so scripts pass them only to avoid their pickles.
_REBUILT = ("lr_schedule", "exploration_schedule", "clip_range", "_last_obs", "_last_episode_starts")


class MissingAttributeError(SpecError, AttributeError):
    pass


def refuse_arguments(names: Iterable[str]) -> None:
    for name in names:
        raise SpecError(
            f"DQN has no argument {name!r}. {_INSTEAD.get(name) or suggest(name, Settings.model_fields)}"
        )


def refuse_overrides(subclass: type) -> None:
    for name in vars(subclass).keys() & _INSTEAD.keys():
        raise SpecError(f"{subclass.__name__}.{name} would never be called. {_INSTEAD[name]}")


def missing_attribute(name: str) -> MissingAttributeError:
    return MissingAttributeError(
        f"DQN has no attribute {name!r}. {_INSTEAD.get(name, 'Its rlkit.Agent is model.agent')}"
    )


def refuse_assignment(name: str) -> None:
    if name in Settings.model_fields:
        advice = f"Pass {name}= to the constructor or to DQN.load"
    elif name == "env":
        advice = "Use set_env"
    elif name == "replay_buffer":
        advice = "Use buffer=, or load_replay_buffer"
    elif (advice := _INSTEAD.get(name, "")) == "":
        return
    raise SpecError(f"setting {name} on a model is not supported. {advice}")


def require_reset(force_reset: bool) -> None:
    if not force_reset:
        raise SpecError("force_reset=False is not supported: a new env starts a new episode. Leave it out")


def refuse_selection(exclude: Iterable[str] | None, include: Iterable[str] | None) -> None:
    for name in include or ():
        raise SpecError(f"save cannot include {name!r}. Use save_replay_buffer for the replay")
    for name in Settings.model_fields.keys() & set(exclude or ()):
        raise SpecError(
            f"save cannot exclude {name!r}. Replace it when you load, as DQN.load(path, {name}=...)"
        )


def effective_objects(custom_objects: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in custom_objects.items() if name not in _REBUILT}
