"""Streaming frames to a GIF or an MP4, through the ffmpeg that imageio-ffmpeg ships."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from rlkit.core.files import atomic_write
from rlkit.envs import Recipe, ids
from rlkit.runs.errors import RunError, accessing

_ENCODINGS = {
    # A palette for each frame, since one for the whole film would need all of it in memory.
    ".gif": ["-lavfi", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"],
    # Players want even sides and this pixel format.
    ".mp4": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-preset", "veryfast"],
}
_MOST_GIF_FPS = 50  # Browsers slow anything faster down to 10.


class _FilmsEndings(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, add_frame: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._add_frame = add_frame

    def step(self, action: Any) -> Any:
        _, _, terminated, truncated, _ = result = self.env.step(action)
        if terminated or truncated:
            self._add_frame(self.render())
        return result


def with_endings(recipe: Recipe, add_frame: Callable[[Any], None]) -> Recipe:
    """An env for `evaluate` that films each episode's last state, which `on_step` never sees."""
    if ids.is_atari(ids.find_spec(str(recipe.env))):  # It takes no wrappers.
        return recipe
    return replace(recipe, wrappers=(*recipe.wrappers, partial(_FilmsEndings, add_frame=add_frame)))


def require_video_name(path: Path) -> None:
    if path.suffix.lower() not in _ENCODINGS:
        raise RunError(f"cannot write {path}: a video's name ends in {' or '.join(_ENCODINGS)}")


@contextmanager
def filming(path: Path, fps: float) -> Iterator[Callable[[Any], None]]:
    """A function that takes frames `[H, W, 3]` of bytes. The file appears, whole, when the block ends."""
    require_video_name(path)
    suffix = path.suffix.lower()
    encoder: Any = None
    shape: tuple[int, ...] = ()

    def add(frame: Any) -> None:
        nonlocal encoder, shape
        frame = np.asarray(frame)
        shape = shape or (*frame.shape[:2], 3)
        if frame.shape != shape or frame.ndim != 3 or frame.dtype != np.uint8:
            raise RunError(
                f"cannot write {path}: the env rendered {frame.dtype} of shape {frame.shape}, "
                "but frames must be uint8 [height, width, 3], all of one size"
            )
        if encoder is None:
            rate = min(fps, _MOST_GIF_FPS) if suffix == ".gif" else fps
            source = f"-f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {rate:g} -i -".split()
            command = [get_ffmpeg_exe(), "-v", "error", *source, *_ENCODINGS[suffix], str(draft)]
            encoder = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0))
        with suppress(OSError):  # If it has ended, its exit code tells.
            encoder.stdin.write(frame.tobytes())

    with ExitStack() as cleanup:
        # ffmpeg reads protocols and patterns into a file's name, so it never sees the user's.
        draft = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), f"video{suffix}")
        yield add
        encoder.communicate()
        if encoder.returncode:
            raise RunError(f"cannot write {path}: ffmpeg failed")
        with accessing("write", path), draft.open("rb") as made, atomic_write(path) as file:
            shutil.copyfileobj(made, file)
