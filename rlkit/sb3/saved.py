"""A saved model, and our file for one: a weights-only checkpoint with one more entry."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.checkpoint.archive import write_archive
from rlkit.checkpoint.contents import Contents
from rlkit.core.errors import CheckpointError
from rlkit.envs import Recipe, Spaces
from rlkit.sb3.timed_agent import TimedAgent, Timeline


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


def write_model(path: Path, timed: TimedAgent, guesses: dict[str, str]) -> None:
    entry = {
        "arguments": timed.settings.to_json(),
        "view": timed.view.to_json(),
        "timeline": timed.now().model_dump(),
        "parameters": timed.parameters(),
        "guesses": guesses,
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
    )
