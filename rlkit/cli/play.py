"""`rlkit play`."""

import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlkit.cli import loading, messages, options
from rlkit.core.errors import EnvError

if TYPE_CHECKING:
    from rlkit.envs import Envs, Recipe

_DEFAULT_FPS = 30


def play(
    context: typer.Context,
    source: loading.Source,
    env: loading.Env = None,
    env_arguments: options.EnvArguments = None,
    wrappers: options.Wrappers = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .gif or an .mp4, and open no window.")
    ] = None,
    episodes: Annotated[int, options.count_option(help="How many to play.")] = 1,
    seed: Annotated[int, options.count_option(help="Seeds the env.", least=0)] = 0,
    max_steps: options.MaxSteps = None,
    fps: Annotated[int | None, options.count_option(help="Of the video. By default the env's own.")] = None,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
) -> None:
    """Watch a saved agent in a window, or film it."""
    from rlkit.runs.video import filming, require_video_name, with_endings

    no_display = EnvError(
        "there is no display for a window. Write a video instead:\n  "
        + messages.this_command(context, "--video", "play.gif")
    )
    if video is not None:
        require_video_name(video)
    elif not _may_have_display():
        raise no_display
    _configure_sdl(windowless=video is not None)
    agent, recipe = loading.load_with_env(context, source, (device, backend), env, env_arguments, wrappers)
    from rlkit.agent.evaluation import evaluate

    mode = "human" if video is None else "rgb_array"
    own_fps = _rendering_of(recipe, mode).get("render_fps") or _DEFAULT_FPS
    with ExitStack() as stack:
        add_frame = None if video is None else stack.enter_context(filming(video, fps or own_fps))

        def show(envs: "Envs") -> None:
            if add_frame is not None:
                add_frame(envs.render())
            elif (pygame := sys.modules.get("pygame")) and pygame.display.get_init():
                if pygame.display.get_driver() == "offscreen":  # What SDL takes when a display is dead.
                    raise no_display
                if pygame.event.peek(pygame.QUIT):  # Gymnasium's envs ignore their window's close button.
                    raise typer.Exit

        shown = recipe if add_frame is None else with_endings(recipe, add_frame)
        result = evaluate(
            agent, shown, episodes, seed=seed, max_steps=max_steps, render_mode=mode, on_step=show
        )
    print(messages.score(result))
    if video is not None:
        print(f"Wrote {video}")


def _may_have_display() -> bool:
    return sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")))


def _configure_sdl(windowless: bool) -> None:
    """Left alone, SDL swallows SIGTERM, and complains of sound cards and screens that a video never uses."""
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if windowless:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def _rendering_of(env: "Recipe", mode: str) -> dict[str, Any]:
    """The env's metadata. It is asked first, since an env that cannot render fails in any manner."""
    from rlkit.envs import open_envs

    with closing(open_envs(env, seed=0, for_evaluation=True)) as envs:
        metadata: dict[str, Any] = envs.source.metadata
    modes = metadata.get("render_modes", [])
    # Gymnasium opens a window of its own for an env that only gives frames.
    if mode not in modes and "rgb_array" not in modes:
        raise EnvError(f"{env} cannot be shown: its metadata['render_modes'] is {modes}, without 'rgb_array'")
    return metadata
