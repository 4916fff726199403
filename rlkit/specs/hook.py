"""The one hook through which built-in parts and plugins register."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pluggy

from rlkit.specs.spec import PartSpec

hookspec = pluggy.HookspecMarker("rlkit")
hookimpl = pluggy.HookimplMarker("rlkit")


@dataclass(frozen=True)
class Contribution:
    """What a plugin offers. Its kinds and presets start with its entry point's name and a dot."""

    parts: Sequence[type[PartSpec]] = ()
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The fields of an `AgentSpec` for each name."""


class Hooks:
    @hookspec
    def rlkit_contribute(self) -> Contribution:
        """Return the plugin's spec classes and presets."""
        raise NotImplementedError
