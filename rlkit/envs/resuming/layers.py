"""One layer of an env, a wrapper or the env inside it: what is known of it, and how it is reached."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper

LIBRARIES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.", "rlkit.envs.")
SIMULATORS = ("gymnasium.envs.", "ale_py.", "minatar.")
"""The modules whose envs do nothing but compute, from their generator and their actions."""

_STATELESS = """
    OrderEnforcing PassiveEnvChecker Wrapper ActionMasker SeededMinAtar ClipReward ClipRewardEnv
    TransformReward TransformObservation FilterObservation FlattenObservation GrayscaleObservation
    ResizeObservation ReshapeObservation RescaleObservation DtypeObservation DiscretizeObservation
    MaxAndSkipObservation TransformAction DiscretizeAction ClipAction RescaleAction RepeatAction NoopResetEnv
    FireResetEnv MaxAndSkipEnv WarpFrame VectorWrapper DictInfoToList VecCheckNan VecTransposeImage
    DummyVecEnv SubprocVecEnv AsyncVectorEnv
"""
PLAIN_WRAPPERS: dict[str, tuple[str, ...]] = dict.fromkeys(_STATELESS.split(), ()) | {
    "TimeLimit": ("_elapsed_steps",),
    "FrameStackObservation": ("obs_queue", "padding_value"),
    "TimeAwareObservation": ("timesteps",),
    "DelayObservation": ("observation_queue",),
    "StickyAction": ("last_action", "is_sticky_actions", "num_repeats", "repeats_taken"),
    "AtariPreprocessing": ("lives", "game_over", "obs_buffer"),
    "RecordEpisodeStatistics": ("episode_returns", "episode_lengths", "prev_dones"),
    "Monitor": ("rewards",),
    "VecMonitor": ("episode_returns", "episode_lengths"),
    "SyncVectorEnv": ("_autoreset_envs",),
}
"""The libraries' wrappers that keep nothing from one episode to the next, with what they keep within one."""
_ONLY_REPLAYED = ("VecFrameStack", "EpisodicLifeEnv", "RenderCollection")
"""These also only compute, but their state is not kept in plain attributes."""
_ATTRIBUTES = PLAIN_WRAPPERS | {
    "NormalizeObservation": ("obs_rms",),
    "NormalizeReward": ("return_rms", "discounted_reward", "accumulated_reward"),
    "VecNormalize": ("obs_rms", "ret_rms", "returns"),
}


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    attributes: tuple[str, ...] | None
    """Those that hold the state of a library's wrapper. None for any other layer."""
    is_pure: bool
    """Whether it is known to be a simulator, or a plain wrapper."""
    replayable: bool
    """Whether the user says that it, and all inside it, may be given old actions again."""
    saves: bool
    """Whether it has `state_dict` and `load_state_dict`."""
    get: Callable[[str], Any]
    """An attribute, or None."""
    set: Callable[[str, Any], Any]
    call: Callable[..., Any]
    itself: Any = None
    """None if it is in another process."""


def layers_of(env: Any) -> list[Layer]:
    """Outermost first. Those of a vector env end with it, and leave out its members."""
    kind, module = type(env).__name__, type(env).__module__
    is_known = module.startswith(LIBRARIES)

    # A VecEnv's wrapper would answer for the layers inside it. But a static look slows an env for good.
    look: Any = getattr if isinstance(env, gymnasium.Env) else inspect.getattr_static

    def own(name: str) -> Any:
        return look(env, name, None)

    layer = Layer(
        kind,
        _ATTRIBUTES.get(kind) if is_known else None,
        is_pure=module.startswith(SIMULATORS) or (is_known and _is_pure(kind)),
        replayable=own("replayable") is not None and env.replayable is True,
        saves=own("state_dict") is not None and own("load_state_dict") is not None,
        get=lambda name: getattr(env, name, None),
        set=partial(setattr, env),
        call=lambda name, *arguments: getattr(env, name)(*arguments),
        itself=env,
    )
    is_wrapper = isinstance(env, gymnasium.Wrapper | VectorWrapper)
    inner = env.env if is_wrapper else None if isinstance(env, gymnasium.Env) else own("venv")
    return [layer, *([] if inner is None else layers_of(inner))]


def remote_layers(call: Callable[..., Any]) -> list[Layer]:
    """Those of an env in another process, whose methods `call` runs. Its text is all that shows them."""

    def get(name: str) -> Any:  # A worker dies if it is asked for an attribute that it lacks.
        return call("get_wrapper_attr", name) if call("has_wrapper_attr", name) else None

    *wrappers, core = layer_names(call("__str__"))
    registered = gymnasium.registry.get(core)
    entry_point = str(registered.entry_point) if registered else ""
    core = wrappers.pop() if registered else core
    is_simulator = entry_point.startswith(SIMULATORS) and entry_point.endswith(f":{core}")
    reach = get, partial(call, "set_wrapper_attr"), call
    saves = call("has_wrapper_attr", "state_dict") and call("has_wrapper_attr", "load_state_dict")
    return [
        *(Layer(kind, _ATTRIBUTES.get(kind), _is_pure(kind), False, False, *reach) for kind in wrappers),
        Layer(core, None, is_simulator, get("replayable") is True, saves, *reach),
    ]


def _is_pure(wrapper: str) -> bool:
    return wrapper in PLAIN_WRAPPERS or wrapper in _ONLY_REPLAYED


def layer_names(description: str) -> list[str]:
    """Reads `str(env)`: the wrappers, the env's class, and its id if it has one."""
    return re.findall(r"<([\w/.-]+)", description) or [description[:100]]
