"""A saved model, and our file for one: a weights-only checkpoint with one more entry."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, JsonValue

from rlkit.checkpoint.archive import write_archive
from rlkit.checkpoint.contents import Contents
from rlkit.core.context import ATTRIBUTES
from rlkit.core.errors import CheckpointError
from rlkit.core.state import read_all
from rlkit.envs import Recipe, Spaces
from rlkit.sb3.timed_agent import TimedAgent, Timeline


class _Episode(BaseModel):
    r: float
    l: int  # noqa: E741
    t: float = 0.0


class Notes(BaseModel):
    """What a model holds beside its agent."""

    episodes: list[_Episode] = []
    successes: list[float] = []
    attributes: dict[str, JsonValue] = {}
    """Those that the user has set, if they are JSON values."""

    @classmethod
    def of(cls, episodes: Iterable[Any], successes: Iterable[Any], attributes: Mapping[str, Any]) -> Self:
        """Whatever a script has put in these, the model is saved."""
        notes = cls()
        with suppress(TypeError, ValueError):
            notes = cls(episodes=list(episodes), successes=list(map(float, successes)))
        for name, value in attributes.items():
            with suppress(TypeError, ValueError):
                if (read := json.loads(json.dumps(value, default=np.generic.item))) == value:
                    notes.attributes[name] = read
        return notes


@dataclass(frozen=True)
class Saved:
    arguments: dict[str, Any]
    view: Spaces
    spaces: Spaces
    n_envs: int
    recipe: Recipe | None
    timeline: Timeline
    parameters: dict[str, Any]
    guesses: dict[str, str]
    """By argument, where the file does not say how to go on training, and what is done instead."""
    notes: Notes = field(default_factory=Notes)
    attributes: dict[str, Any] = field(default_factory=dict)
    """The network's state that no `state_dict` has."""


def write_model(path: Path, timed: TimedAgent, guesses: dict[str, str], notes: Notes) -> None:
    entry = {
        "arguments": timed.settings.to_json(),
        "view": timed.view.to_json(),
        "timeline": timed.now().model_dump(),
        "parameters": timed.parameters(),
        "guesses": guesses,
        "notes": notes.model_dump(),
    }
    write_archive(path, {**dict(timed.agent.contents(weights_only=True)), "sb3": entry})


def read_model(tree: dict[str, Any]) -> Saved:
    if "sb3" not in tree:
        raise CheckpointError("DQN.save did not write it. Use rlkit.Agent.load, or load_replay_buffer")
    contents, entry = Contents.model_validate(tree), tree["sb3"]
    parameters = {
        group: {name: array.read() for name, array in arrays.items()}
        for group, arrays in entry["parameters"].items()
    }
    view, spaces = Spaces.from_json(entry["view"]), Spaces.from_json(contents.spaces)
    line = Timeline.model_validate(entry["timeline"])
    return Saved(
        entry["arguments"],
        view,
        spaces,
        contents.n_envs,
        Recipe.from_json(contents.env),
        line,
        parameters,
        entry["guesses"],
        Notes.model_validate(entry.get("notes", {})),
        read_all(contents.model.get(ATTRIBUTES, {})),
    )
