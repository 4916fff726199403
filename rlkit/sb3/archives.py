"""Reading Stable-Baselines3's DQN archives. Their pickles are never loaded: the text beside them is read."""

import base64
import io
import json
import lzma
import pickle
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from rlkit.core.errors import CheckpointError
from rlkit.envs import Spaces
from rlkit.sb3.policy_kwargs import OPTIMIZERS
from rlkit.sb3.saved import Saved
from rlkit.sb3.settings import Settings
from rlkit.sb3.space_text import read_space
from rlkit.sb3.timed_agent import Timeline

_MAX_DATA_BYTES = 64 * 2**20
# Weights hardly compress, so a zip file that grows much more than this is made to fill the memory.
_MAX_GROWTH, _SPARE_BYTES = 20, 4 * 2**20
_PICKLED = ":serialized:"
_READ_APART = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage", "policy_kwargs")
_OURS = ("policy", "target", "head", "buffer", "value", "layer", "backend")


def read_archive(path: Path) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive:
            _require_modest(archive, path.stat().st_size)
            if (size := archive.getinfo("data").file_size) > _MAX_DATA_BYTES:
                raise CheckpointError(f"its data has {size:,} bytes, and the limit is {_MAX_DATA_BYTES:,}")
            data = json.loads(_member(archive, "data"))
            policy = _policy_name(data)
            parameters = {
                name: _tensors(_member(archive, f"{name}.pth"), path.stat().st_size)
                for name in ("policy", "policy.optimizer")
                if f"{name}.pth" in archive.namelist()
            }
        return _translate(data, policy, parameters)
    except CheckpointError:
        raise
    except pickle.UnpicklingError:
        raise CheckpointError("its weights are damaged, or hold objects that are not tensors") from None
    except (
        *(zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ArithmeticError, AssertionError),
        *(LookupError, TypeError, ValueError, AttributeError, lzma.LZMAError, struct.error),
    ) as error:
        raise CheckpointError(
            f"it is damaged, or is not a DQN archive of Stable-Baselines3 ({error!r:.200})"
        ) from error


def _require_modest(archive: zipfile.ZipFile, file_size: int) -> None:
    if (
        size := sum(member.file_size for member in archive.infolist())
    ) > _MAX_GROWTH * file_size + _SPARE_BYTES:
        raise CheckpointError(
            f"its {file_size:,} bytes would unpack to {size:,}. If you trust it, zip it without compression"
        )


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as file:
        return file.read(archive.getinfo(name).file_size)


def _tensors(saved: bytes, file_size: int) -> Any:
    """What `torch.save` wrote, which is a zip file too since torch 1.6."""
    if saved.startswith(b"PK"):
        _require_modest(zipfile.ZipFile(io.BytesIO(saved)), file_size)
    tree = torch.load(io.BytesIO(saved), "cpu", weights_only=True)
    moments = (value for state in tree.get("state", {}).values() for value in state.values())
    for value in (*tree.values(), *moments):
        if isinstance(value, torch.Tensor) and not (
            value.is_cpu
            and value.layout == torch.strided
            and not value.is_complex()
            and value.nbytes <= len(saved)
        ):
            raise CheckpointError("its weights hold a tensor that is not a plain array of real numbers")
    return tree


def _policy_name(data: Mapping[str, Any]) -> str:
    entry = data["policy_class"]
    if (module := entry.get("__module__")) != "stable_baselines3.dqn.policies":
        raise CheckpointError(
            f"its policy comes from {module!r:.100}, and only those of Stable-Baselines3's own DQN can be "
            "opened. Load it with the library that made it"
        )
    return next(
        (name for name in ("CnnPolicy", "MultiInputPolicy") if name in entry["__init__"]), "MlpPolicy"
    )


def _is_pickled(value: Any) -> bool:
    return isinstance(value, dict) and _PICKLED in value


def _translate(data: dict[str, Any], policy: str, parameters: dict[str, Any]) -> Saved:
    kwargs = {
        name: value for name, value in data["policy_kwargs"].items() if name[0] != ":" and name != "device"
    }
    if isinstance(kwargs.get("net_arch"), str):
        raise CheckpointError("its net_arch is not a list of plain numbers")
    arguments: dict[str, Any] = {"policy": policy, "policy_kwargs": kwargs}
    guesses: dict[str, str] = {}
    for name in (Settings.model_fields.keys() & data.keys()) - {*_READ_APART, *_OURS}:
        if not _is_pickled(data[name]):
            arguments[name] = data[name]
        elif name != "tensorboard_log":
            guesses[name] = "it is pickled in the archive, so its default is used"
    arguments["stats_window_size"] = data.get("_stats_window_size", 100)

    if "train_freq" in guesses and (frequency := _train_freq(data["train_freq"][_PICKLED])):
        arguments["train_freq"] = frequency
        del guesses["train_freq"]
    if data.get("n_episodes_rollout", -1) > 0:  # Before version 1.0.
        arguments["train_freq"] = (data["n_episodes_rollout"], "episode")
    groups = parameters.get("policy.optimizer", {}).get("param_groups")
    if "learning_rate" in guesses and groups and groups[0]["lr"] > 0:
        arguments["learning_rate"] = rate = float(groups[0]["lr"])
        guesses["learning_rate"] = (
            f"it is a pickled function in the archive, so its last value, {rate:g}, stays. "
            "DQN.load takes another"
        )
    if kwargs.get("optimizer_class", next(iter(OPTIMIZERS))) not in OPTIMIZERS:
        guesses["policy_kwargs"] = f"the optimiser {kwargs.pop('optimizer_class')!r:.100} is replaced by Adam"
        kwargs.pop("optimizer_kwargs", None)
        parameters.pop("policy.optimizer", None)
    _translate_buffer(data, arguments, guesses)

    weights = {name: value for name, value in parameters["policy"].items() if name.startswith("q_net")}
    view = Spaces(read_space(data["observation_space"]), read_space(data["action_space"]))
    line = Timeline(
        steps=data["num_timesteps"],
        episodes=data.get("_episode_num", 0),
        total_timesteps=int(data.get("_total_timesteps") or 0),
        updates=data.get("_n_updates", 0),
        exploration_rate=data["exploration_rate"],
    )
    return Saved(
        arguments, view, view, data["n_envs"], None, line, {**parameters, "policy": weights}, guesses
    )


def _translate_buffer(data: Mapping[str, Any], arguments: dict[str, Any], guesses: dict[str, str]) -> None:
    options = data.get("replay_buffer_kwargs") or {}
    module = (data.get("replay_buffer_class") or {}).get("__module__", "stable_baselines3.common.buffers")
    if "n_steps" in options:
        arguments["n_steps"] = options["n_steps"]
    if module != "stable_baselines3.common.buffers":
        guesses["buffer"] = f"the archive's replay, from {module!r:.100}, is replaced by a uniform one"
    elif options.get("handle_timeout_termination") is False:
        guesses["replay_buffer_kwargs"] = "a time limit will no longer count as a termination"


def _train_freq(encoded: str) -> tuple[int, str] | None:
    """The number and the unit that a pickle holds, read from its opcodes without running any."""
    try:
        opcodes: list[Any] = list(pickletools.genops(base64.b64decode(encoded)))
    except ValueError:
        return None
    numbers = [value for opcode, value, _ in opcodes if opcode.name.startswith("BININT")]
    units = [value.lower() for _, value, _ in opcodes if value in ("step", "episode", "STEP", "EPISODE")]
    return (numbers[0], units[0]) if len(numbers) == len(units) == 1 else None
