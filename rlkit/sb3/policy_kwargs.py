"""From a policy's name and its `policy_kwargs` to the specs of a network and an optimiser.

A class may be given as the text of `str(cls)`, which is how saved files name it.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np
from gymnasium import spaces
from pydantic import PositiveInt, field_validator
from torch import nn, optim

from rlkit.core.errors import SpecError
from rlkit.core.layout import PLAIN
from rlkit.core.random import derive_seed, seeding_torch
from rlkit.sb3.images import images_of, subspaces
from rlkit.sb3.parts import Activation
from rlkit.specs.spec import Spec

_LAYERS = "stable_baselines3.common.torch_layers"
_EXTRACTORS = {
    "MlpPolicy": "FlattenExtractor",
    "CnnPolicy": "NatureCNN",
    "MultiInputPolicy": "CombinedExtractor",
}
_EXTRACTOR_ARGUMENTS: dict[str, dict[str, Any]] = {
    "FlattenExtractor": {},
    "NatureCNN": {"features_dim": 512, "normalized_image": False},
    "CombinedExtractor": {"cnn_output_dim": 256, "normalized_image": False},
}
_ACTIVATIONS = {str(getattr(nn, name)): name for name in get_args(Activation)}
_OPTIMIZER_CLASSES = {str(kind): kind for kind in (optim.Adam, optim.AdamW, optim.RMSprop, optim.SGD)}
OPTIMIZERS = {text: kind.__name__.lower() for text, kind in _OPTIMIZER_CLASSES.items()}
# Off by default, and then without effect. The last two choose among torch's ways to the same result.
_OPTIONAL = ("amsgrad", "nesterov", "dampening", "maximize")
_IMPLEMENTATIONS = ("foreach", "fused")


class PolicyKwargs(Spec):
    net_arch: tuple[PositiveInt, ...] | None = None
    activation_fn: Any = nn.ReLU
    features_extractor_class: Any = None
    features_extractor_kwargs: dict[str, Any] | None = None
    normalize_images: bool = True
    optimizer_class: Any = optim.Adam
    optimizer_kwargs: dict[str, Any] | None = None

    @field_validator("features_extractor_kwargs", "optimizer_kwargs", mode="before")
    @classmethod
    def _were_saved(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError("these hold objects that no file keeps. Give them again, in policy_kwargs")
        return value

    def given(self) -> dict[str, Any]:
        """The arguments that were not left at their defaults."""
        given = {name: value for name, value in self if name in self.model_fields_set}
        return {**given, "net_arch": list(self.net_arch)} if self.net_arch is not None else given

    def to_json(self) -> dict[str, Any]:
        return {name: _json_or_text(value) for name, value in self.given().items()}

    def with_classes(self) -> dict[str, Any]:
        """`given`, with each class that a file named as text. Stable-Baselines3 must have been imported."""
        options = self.given()
        if isinstance(self.activation_fn, str):
            options["activation_fn"] = getattr(nn, _ACTIVATIONS[self.activation_fn])
        if isinstance(self.optimizer_class, str):
            options["optimizer_class"] = _OPTIMIZER_CLASSES[self.optimizer_class]
        if isinstance(self.features_extractor_class, str):
            options["features_extractor_class"] = _defined_extractor(self.features_extractor_class)
        return options

    def optimizer(self) -> dict[str, Any]:
        if str(self.optimizer_class) not in OPTIMIZERS:
            raise SpecError(
                f"optimizer_class {self.optimizer_class!r} is not supported. Use Adam, AdamW, RMSprop or SGD "
                "from torch.optim, or write an OptimizerSpec for rlkit.Agent"
            )
        options = {
            name: value
            for name, value in (self.optimizer_kwargs or {}).items()
            if name not in _IMPLEMENTATIONS and (value or name not in _OPTIONAL)
        }
        return {**options, "kind": OPTIMIZERS[str(self.optimizer_class)]}

    def torch_optimizer(self, network: nn.Module, rate: float) -> optim.Optimizer:
        kind: Any = _OPTIMIZER_CLASSES[str(self.optimizer_class)]
        return kind(network.parameters(), lr=rate, **(self.optimizer_kwargs or {}))

    def _stock_extractor(self, policy: str) -> str | None:
        if self.features_extractor_class is None:
            return _EXTRACTORS[policy]
        stock = {f"<class '{_LAYERS}.{name}'>": name for name in _EXTRACTOR_ARGUMENTS}
        return stock.get(str(self.features_extractor_class))

    def network(self, policy: str, view: spaces.Space) -> dict[str, Any]:
        """The fields of an `sb3.network`, but for `channels_last`."""
        if str(self.activation_fn) not in _ACTIVATIONS:
            raise SpecError(
                f"activation_fn {self.activation_fn!r} is not supported. Put it in a features extractor, or "
                f"use one of torch.nn's {', '.join(get_args(Activation))}"
            )
        stock = self._stock_extractor(policy)
        default_layers = () if stock == "NatureCNN" else (64, 64)
        return {
            "kind": "sb3.network",
            "hidden": default_layers if self.net_arch is None else self.net_arch,
            "activation": _ACTIVATIONS[str(self.activation_fn)],
            "order": tuple(subspaces(view)),
            "scaled": images_of(view) if self.normalize_images else (),
            **({} if stock is None else self._convolutions(stock, view)),
        }

    def _convolutions(self, stock: str, view: spaces.Space) -> dict[str, Any]:
        known = _EXTRACTOR_ARGUMENTS[stock]
        options = {**known, **(self.features_extractor_kwargs or {})}
        if unknown := options.keys() - known.keys():
            raise SpecError(
                f"features_extractor_kwargs holds {min(unknown)!r}, but {stock} takes {list(known) or 'none'}"
            )
        if isinstance(view, spaces.Dict) != (stock == "CombinedExtractor"):
            raise SpecError(
                f"{stock} does not fit the observations {view}. 'MultiInputPolicy' is for a Dict, and "
                "'MlpPolicy' and 'CnnPolicy' are for all else"
            )
        if stock == "FlattenExtractor":
            return {}
        images = images_of(view, options["normalized_image"] or not self.normalize_images)
        if stock == "NatureCNN" and PLAIN not in images:
            raise SpecError(
                f"NatureCNN needs uint8 images from 0 to 255, not {view}. Use 'MlpPolicy'; or, for scaled "
                "images with their channels first, policy_kwargs={'normalize_images': False}"
            )
        return {
            "convolved": images,
            "features_dim": options.get("features_dim", options.get("cnn_output_dim")),
        }

    def own_extractor(self, policy: str, view: spaces.Space, seed: int) -> nn.Module | None:
        if self._stock_extractor(policy) is not None:
            return None
        make = self.features_extractor_class
        if isinstance(make, str):
            make = _defined_extractor(make)
        if not callable(make):
            raise SpecError(f"features_extractor_class must be a class, not {make!r}")
        with seeding_torch(derive_seed(seed, "extractor")):
            extractor: nn.Module = make(view, **(self.features_extractor_kwargs or {}))
        return extractor


def _defined_extractor(name: str) -> type:
    """The latest subclass of `BaseFeaturesExtractor` of that name. Nothing is imported to find one."""

    def below(parent: Any) -> Iterator[type]:
        for child in parent.__subclasses__():
            yield child
            yield from below(child)

    layers = sys.modules.get(_LAYERS)
    defined = {str(child): child for child in below(layers.BaseFeaturesExtractor)} if layers else {}
    if name not in defined:
        raise SpecError(
            f"the features extractor {name[:200]!r} is not defined in this program, and no file's code is "
            "run. Give it to DQN.load, as policy_kwargs={'features_extractor_class': YourClass}"
        )
    return defined[name]


def _json_or_text(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=np.generic.item))
    except TypeError:
        return str(value)
