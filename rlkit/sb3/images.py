"""Stable-Baselines3 shows images with their channels first, while an agent takes them as its env has them.

The *view* of an observation space is the one that Stable-Baselines3 would show.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.core.errors import EnvError
from rlkit.core.layout import PLAIN
from rlkit.envs import Spaces


def subspaces(space: spaces.Space) -> dict[str, Any]:
    """The leaves of a space, under the names that its layout gives them."""
    leaves = dict(space.spaces) if isinstance(space, spaces.Dict) else {PLAIN: space}
    if any(isinstance(leaf, spaces.Dict | spaces.Tuple) for leaf in leaves.values()):
        raise EnvError(
            f"DQN, like Stable-Baselines3's, takes no Tuple or nested observations such as {space}. "
            "Use rlkit.Agent, or gymnasium.wrappers.FlattenObservation"
        )
    return leaves


def space_of(leaves: dict[str, Any]) -> spaces.Space:
    """The inverse of `subspaces`."""
    return leaves[PLAIN] if PLAIN in leaves else spaces.Dict(list(leaves.items()))


def is_image(space: spaces.Space, normalized: bool = False) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return False
    return normalized or bool(
        space.dtype == np.uint8 and (space.low == 0).all() and (space.high == 255).all()
    )


def images_of(space: spaces.Space, normalized: bool = False) -> tuple[str, ...]:
    return tuple(name for name, leaf in subspaces(space).items() if is_image(leaf, normalized))


def _transposed(space: spaces.Space, names: Collection[str]) -> spaces.Space:
    leaves = subspaces(space)
    for name in names:
        height, width, channels = leaves[name].shape
        leaves[name] = spaces.Box(0, 255, (channels, height, width), np.uint8)
    return space_of(leaves)


def view_of(space: spaces.Space) -> spaces.Space:
    """An image has its channels last unless its first axis is the shortest."""
    leaves = subspaces(space)
    names = [name for name in images_of(space) if np.argmin(leaves[name].shape)]
    return _transposed(space, names) if names else space


def channels_last_in(own: Spaces, view: Spaces) -> tuple[str, ...]:
    """The images of `own` that `view` has transposed. Raises if the two differ in any other way."""
    ours, theirs = subspaces(own.observation_space), subspaces(view.observation_space)
    images = images_of(own.observation_space)
    names = tuple(name for name in images if name in theirs and ours[name].shape != theirs[name].shape)
    view.require_same(Spaces(_transposed(own.observation_space, names), own.action_space))
    if set(images) != set(images_of(view.observation_space)):
        raise EnvError(
            f"The env does not fit the model: of {own.observation_space} and {view.observation_space}, only "
            "one has images from 0 to 255. Use the env that the model was made for"
        )
    return names


def arranged(obs: Any, shapes: dict[str, tuple[int, ...]]) -> Any:
    """`obs` with each image in `shapes` transposed to that shape, if it has its channels at the other end."""
    leaves = dict(obs) if isinstance(obs, dict) else {PLAIN: obs}
    for name, shape in shapes.items():
        image = leaves.get(name)
        if isinstance(image, np.ndarray) and image.ndim >= 3 and image.shape[-3:] != shape:
            moved = (np.moveaxis(image, -1, -3), np.moveaxis(image, -3, -1))
            leaves[name] = next((one for one in moved if one.shape[-3:] == shape), image)
    return leaves if isinstance(obs, dict) else leaves[PLAIN]
