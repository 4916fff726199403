"""Opening the agent that a command line names, and choosing its env."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlkit.cli import messages, options
from rlkit.core.errors import CheckpointError, EnvError

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent
    from rlkit.envs import Recipe
    from rlkit.envs.recipe import UnnamedEnvError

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


def load_agent(
    source: Path, device: str = "auto", backend: str = "auto", env: "Recipe | None" = None
) -> "Agent":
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


def load_with_env(
    context: typer.Context,
    source: Path,
    placement: tuple[str, str],
    env: str | None,
    arguments: list[str] | None,
    wrappers: list[str] | None,
) -> tuple["Agent", "Recipe"]:
    """The agent on a device and a backend, and its env as the options change it."""
    kwargs = options.parse_arguments(arguments)
    from rlkit.envs.recipe import choose_env

    agent = load_agent(source, *placement, None if env is None else choose_env(None, env, kwargs, wrappers))
    with offering(lambda *more: messages.this_command(context, *more), env):
        return agent, choose_env(agent.training.recipe, env, kwargs, wrappers)


@contextmanager
def offering(
    command_with: Callable[..., str], typed: str | None, flag: str | None = "--env"
) -> Iterator[None]:
    """Where a file's env has to be named by its user, show the command that does."""
    from rlkit.envs.recipe import UnnamedEnvError

    try:
        yield
    except UnnamedEnvError as error:
        words = words_for(error, None if typed else error.env or "ENV" * (not error.wrappers), flag)
        shown = command_with(*words) if all(map(str.isprintable, words)) else "(its name cannot be printed)"
        raise EnvError(f"{error.problem}:\n  {shown}") from None


def words_for(error: "UnnamedEnvError", env: str | None, flag: str | None) -> list[str]:
    named = [*filter(None, [flag]), env] if env else []
    return [*named, *(word for name in error.wrappers for word in ("--wrapper", name))]


def naming(recipe: "Recipe", flag: str | None = "--env") -> list[str]:
    """The words that name an env again, where a file that holds its recipe would not be trusted."""
    from rlkit.envs.recipe import Recipe, UnnamedEnvError, choose_env

    try:
        choose_env(Recipe.from_json(recipe.to_json()))
    except UnnamedEnvError as error:
        return words_for(error, error.env, flag)
    return []
