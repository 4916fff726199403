"""Brings the state tree of an earlier format to today's. No other code knows of earlier formats."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rlkit.core.layout import Layout, Leaf
from rlkit.core.state import read_all
from rlkit.envs import Spaces

_OF_ONE_LEAF = re.compile(r"(training\.[\w.-]+\.obs|encoder\.(?!module\.)(?:[\w.]+\.)?leaves\.)(\d+)\.(.+)")


def upgraded(tree: Any, version: int) -> Any:
    for step in _STEPS[max(version, 1) - 1 :]:
        tree = step(tree)
    return tree


def _from_1(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has a recipe for the env, keeps the envs' state apart, and bundles many small leaves."""
    if "replay" in tree:
        replay = tree["replay"]
        return {"replay": {**replay, "state": _bundled(replay["state"], _layout_of_replay(replay))}}
    tree, layout = dict(tree), Spaces.from_json(tree["spaces"]).layout
    env_id, training = tree.pop("env_id"), tree["training"]
    tree["env"] = None if env_id is None else {"id": env_id, "kwargs": {}, "wrappers": [], "unsaved": []}
    tree["model"], tree["source"] = _bundled(tree["model"], layout), None
    if training is not None:
        # An agent that gained masks after a load had them in its replay alone.
        masked = tree["spaces"]["masked"] or any(path.endswith(".next_mask") for path in training)
        tree["spaces"], loop = {**tree["spaces"], "masked": masked}, training["training.loop"]
        own = {"recent_returns": loop["recent_returns"], "surplus": loop["surplus"]}
        tree["training"] = _bundled({**training, "training.loop": own}, layout)
        tree["source"] = _source_from_1(read_all(loop["envs"]), loop["envs_are_stale"])
    return tree


def _source_from_1(envs: dict[str, Any], is_stale: bool) -> dict[str, Any]:
    """Format 1 gave each env a new seed now and then, and kept the actions of all envs since the oldest."""
    journal = envs["journal"]
    seed, actions, members = journal["seed"], journal["actions"], []
    for env, (generation, start) in enumerate(zip(journal["generations"], journal["starts"], strict=True)):
        digest = int.from_bytes(hashlib.sha256(f"{seed}/{generation}".encode()).digest())
        origin = (digest % (2**31 - 2**20) if generation else seed) + env
        lost = None in journal["starts"]
        members.append({"origin": origin, "actions": None if lost else actions[start:, env]})
    return {
        "place": envs["place"],
        "envs": {"steps": envs["steps"], "disturbed": is_stale, "driver": {"members": members}},
    }


def _layout_of_replay(replay: dict[str, Any]) -> Layout:
    """A replay's file has no spaces. Only images are kept as frames."""
    framed = {path.split(".")[-2] for path in replay["state"] if path.endswith(".frames")}
    zero = np.zeros(())
    leaves = {
        name: Leaf(shape, dtype, zero, zero, image_axes=(0, 1) if f"obs{index}" in framed else None)
        for index, (name, shape, dtype) in enumerate(replay["form"]["observation"])
    }
    return Layout(leaves, replay["form"]["number of actions"])


def _bundled(parts: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """With what replays and networks held for each leaf joined and numbered as `layout.arrays` is."""
    if not layout.bundles:
        return parts
    names = list(layout.leaves)
    homes = {
        name: place
        for place, array in enumerate(layout.arrays)
        for name in layout.bundles.get(array, [array])
    }

    def joined(entries: dict[str, Any], join: Callable[[str, list[Any]], Any]) -> dict[str, Any]:
        kept, gathered = {}, dict[str, list[Any]]()
        for key, value in entries.items():
            if match := _OF_ONE_LEAF.fullmatch(key):
                name = names[int(match[2])]
                key = f"{match[1]}{homes[name]}.{match[3]}"
                if layout.leaves[name].image_axes is None:
                    gathered.setdefault(key, []).append(value)
            kept[key] = value
        return kept | {key: join(key, read_all(values)) for key, values in gathered.items()}

    def statistics(key: str, values: list[Any]) -> Any:
        return values[0] if key.endswith(".count") else torch.cat(values)

    def records(_: str, values: list[Any]) -> Any:
        return {"data": torch.cat([one["data"].reshape(len(one["data"]), 2, -1) for one in values], 2)}

    networks = {path: joined(state, statistics) for path, state in parts.items() if path.endswith("network")}
    return joined(parts | networks, records)


_STEPS = [_from_1]
