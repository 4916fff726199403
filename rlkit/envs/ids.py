"""Makes envs from their ids."""

import difflib
import importlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rlkit.core.errors import EnvError

_ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
_MAX_ID_LENGTH = 1_000
_CELL_PIXELS = 32


def find_spec(env_id: str) -> EnvSpec:
    """The registered spec, after importing whatever registers it."""
    module, _, name = env_id.rpartition(":")
    try:
        if len(env_id) > _MAX_ID_LENGTH:
            raise ValueError(f"it has more than {_MAX_ID_LENGTH:,} characters")
        namespace, base, version = parse_env_id(name)
        if module:
            importlib.import_module(module)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise EnvError(f"Cannot make the env {env_id[:100]!r}: {str(error)[:200]}") from error
    if name not in gymnasium.registry:
        _register_suite(name, namespace)
    if version is None:
        name = get_env_id(namespace, base, find_highest_version(namespace, base))
    if name not in gymnasium.registry:
        raise _unknown(name, get_env_id(namespace, base, find_highest_version(namespace, base)))
    return gymnasium.registry[name]


def _register_suite(name: str, namespace: str | None) -> None:
    try:
        if namespace == "MinAtar":
            if not any(known.startswith("MinAtar/") for known in gymnasium.registry):
                importlib.import_module("minatar.gym").register_envs()
        elif namespace in ("ALE", None):  # the older Atari ids have no namespace
            importlib.import_module("ale_py")
    except ImportError as error:
        if namespace or "NoFrameskip" in name:
            raise _missing(name, "minatar" if namespace == "MinAtar" else "atari") from error


def _missing(name: str, extra: str) -> EnvError:
    return EnvError(f'{name} needs the {extra} extra. In a clone of rlkit, run: pip install ".[{extra}]"')


def _unknown(name: str, latest: str) -> EnvError:
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    close = [by_lower_case[key] for key in difflib.get_close_matches(name.lower(), by_lower_case, cutoff=0.7)]
    close = [latest] if latest in gymnasium.registry else close
    advice = (
        f"Did you mean {' or '.join(close)}?"
        if close
        else "If a module registers it, import that first or write the id as 'module:Env-v0'."
    )
    return EnvError(f"There is no env {name!r}. {advice}")


def is_atari(spec: EnvSpec) -> bool:
    """Whether it is one of ALE's own ids, and not a variant that somebody registered with other settings."""
    standard = {
        "game",
        "repeat_action_probability",
        "full_action_space",
        "frameskip",
        "max_num_frames_per_episode",
    }
    return spec.entry_point == _ATARI_ENTRY_POINT and set(spec.kwargs) == standard


def make_env(spec: EnvSpec, /, **options: Any) -> gymnasium.Env:
    try:
        env = gymnasium.make(spec, **{"disable_env_checker": True, **options})
    except (gymnasium.error.Error, ImportError) as error:
        if str(spec.entry_point).startswith("gymnasium.envs.box2d"):
            raise _missing(spec.id, "box2d") from error
        raise EnvError(f"Cannot make the env {spec.id}: {error}") from error
    return SeededMinAtar(env) if spec.namespace == "MinAtar" else env


class SeededMinAtar(gymnasium.Wrapper):
    """Makes a MinAtar game seed and render as other envs do."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # the sticky action would outlive the reset
            self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        frame: Any = self.env.render()
        if self.render_mode != "rgb_array":
            return frame
        return (frame * 255).astype(np.uint8).repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)
