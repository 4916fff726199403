"""Opening the agent that a command line names, and choosing its env."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlkit.core.errors import CheckpointError, EnvError

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent

Source = Annotated[
    Path,
    typer.Argument(
        metavar="DIR_OR_FILE", help="A run folder, a saved agent, or a Stable-Baselines3 DQN .zip."
    ),
]
Env = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="By default the agent's own. Needed for a module:Env-v0."),
]


def load_agent(source: Path, device: str = "auto", backend: str = "auto", env: str | None = None) -> "Agent":
    """The agent in a run folder or a file. That of a Stable-Baselines3 archive takes images as `env` does."""
    from rlkit.runs.folder import RunFolder

    file = RunFolder(source).checkpoint if source.is_dir() else source
    if not file.exists():
        reason = f"holds no {file.name}" if source.is_dir() else "does not exist"
        raise CheckpointError(f"{source} {reason}. Name a run folder or a saved agent")
    from rlkit.agent.agent import Agent
    from rlkit.sb3 import files, importing

    if files.is_archive(file):
        return importing.import_agent(file, env, device, backend)
    return Agent.load(file, device=device, backend=backend)


def choose_env(agent: "Agent", given: str | None, command_with: Callable[[str], str]) -> str:
    """The env that the user gave, or else the agent's own unless making it would import a module."""
    if given is not None:
        return given
    try:
        return agent.default_env()
    except EnvError:
        if agent.env_id is None or not agent.env_id.isprintable():
            problem, env = "the agent does not record the id of its env. Name one:", "ENV"
        else:
            env = agent.env_id
            problem = (
                f"the agent's env is {env!r}, and rlkit imports no module that a file names. "
                "If you trust that module, name the env yourself:"
            )
        raise EnvError(f"{problem}\n  {command_with(env)}") from None
