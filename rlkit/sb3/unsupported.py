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
    "_setup_lr_schedule": "Pass a function as learning_rate",
    "_update_current_progress_remaining": "Pass a function as learning_rate",
    "_update_info_buffer": "A callback finds each info in locals['infos']",
    "_excluded_save_params": "Pass exclude= to save",
    "_get_torch_save_params": "Save your own modules with torch.save",
    "_n_calls": "Use num_timesteps // n_envs",
    "start_time": "Note the time in a callback's _on_training_start",
    "lr_schedule": "Pass a function as learning_rate",
    "exploration_schedule": "Use exploration_fraction, or rlkit.Agent with any `exploration` schedule",
    "set_random_seed": "Pass seed= to the constructor or to DQN.load",
    "_last_obs": "A callback finds each observation in locals['new_obs']",
    "double_q": "Use target='double'",
    "prioritized_replay": "Use buffer='rainbow.prioritized'",
    "action_noise": "DQN explores by exploration_fraction, or with layer='rainbow.noisy'",
}
_CALLED_BY_THEIR_LEARN = {
    "predict": "Give yours another name. To limit actions, put an 'action_mask' in a Dict observation",
    "dump_logs": "Record your values from a callback, with self.logger.record",
}
_INSTEAD_OF_SETTING = {
    "env": "Use set_env",
    "replay_buffer": "Use buffer=, or load_replay_buffer",
    "logger": "Use set_logger",
    **dict.fromkeys(("policy", "q_net", "q_net_target"), "Use policy_kwargs, or its load_state_dict"),
    **dict.fromkeys(("ep_info_buffer", "ep_success_buffer"), "Call its clear() or extend()"),
    **dict.fromkeys(
        ("device", "n_envs", "observation_space", "action_space", "_vec_normalize_env"),
        "Save the model, and give DQN.load the env or the device",
    ),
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
    for kind in subclass.__mro__:
        for name in () if kind.__module__.startswith(__package__) else vars(kind).keys() & _INSTEAD.keys():
            raise SpecError(f"{kind.__name__}.{name} would never be called. {_INSTEAD[name]}")


def refuse_to_learn_without_overrides(model: Any, base: type) -> None:
    """Stable-Baselines3 calls these public methods as it learns. Elsewhere an override works."""
    for name, advice in _CALLED_BY_THEIR_LEARN.items():
        if getattr(getattr(model, name), "__func__", None) is not getattr(base, name):
            raise SpecError(f"learn would never call your {name}. {advice}")


def missing_attribute(name: str) -> MissingAttributeError:
    usual = "A file keeps your own attributes only if they are JSON values. The rlkit.Agent is model.agent"
    return MissingAttributeError(f"DQN has no attribute {name!r}. {_INSTEAD.get(name, usual)}")


def missing_from_policy(owner: str, name: str) -> MissingAttributeError:
    advice = "copy.deepcopy(model.policy) is a separate policy of Stable-Baselines3's, which has them all"
    if name == "optimizer":
        advice = (
            "It is compiled into the update. To change its rate, pass a function as learning_rate; to read "
            "it, call model.lr_schedule(model._current_progress_remaining). Its state is in get_parameters()"
        )
    return MissingAttributeError(f"rlkit's {owner} has no attribute {name!r}. {advice}")


def refuse_assignment(name: str, is_read_only: bool) -> None:
    if name in _INSTEAD_OF_SETTING or name in _INSTEAD:
        advice = _INSTEAD_OF_SETTING.get(name) or _INSTEAD[name]
    elif name in Settings.model_fields:
        advice = f"Pass {name}= to the constructor or to DQN.load"
    elif is_read_only:
        advice = "It follows from the run: set num_timesteps, or call learn with reset_num_timesteps=True"
    else:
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
