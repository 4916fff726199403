"""The CSV with a row for each training episode."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlkit.runs.errors import RunError, accessing

if TYPE_CHECKING:
    from rlkit.agent.callbacks import EpisodeRecord

COLUMNS = ("episode", "step", "return", "length", "loss", "epsilon")
_HEADER = ",".join(COLUMNS)


class EpisodeLog:
    """Appends after row `episodes`. Later rows are from after the checkpoint, and will be played again."""

    def __init__(self, path: Path, episodes: int) -> None:
        self._path = path
        self._rows: list[EpisodeRecord] = []
        with accessing("write", path), path.open("a+b") as file:
            file.seek(0)
            end = last = 0
            for line in file:
                number = line.partition(b",")[0]
                if not line.endswith(b"\n") or (end and last == episodes):
                    break
                if number.isdigit():
                    if int(number) > episodes:
                        break
                    last = int(number)
                end += len(line)
            file.truncate(end)
            if not end:
                file.write(f"{_HEADER}\n".encode())
        if last < episodes:
            logging.getLogger("rlkit").warning("%s has lost episodes %d to %d.", path, last + 1, episodes)

    def add(self, episode: "EpisodeRecord") -> None:
        self._rows.append(episode)

    def flush(self, *, to_disk: bool = False) -> None:
        """With `to_disk`, the rows outlast a power cut, as the checkpoint that counts them will."""
        rows, self._rows = self._rows, []
        text = "".join(["%d,%d,%.12g,%d,%.6g,%.6g\n" % row for row in rows])  # noqa: UP031
        with accessing("write", self._path), self._path.open("ab") as file:
            file.write(text.replace(",nan,", ",,").encode())
            if to_disk:
                file.flush()
                os.fsync(file.fileno())


def read_episodes(path: Path) -> dict[str, np.ndarray]:
    """Each column `[episodes]`, with NaN for no loss. A row that is still being written is left out."""
    with accessing("read", path), path.open(encoding="utf-8-sig", errors="replace") as file:
        if file.readline(len(_HEADER) + 1).strip() != _HEADER:
            raise RunError(f"{path} is not an episode log: its first line must be {_HEADER}")
        rows = (line.replace(",,", ",nan,") for line in file if line.endswith("\n") and line.strip(",\n"))
        try:
            table = np.fromiter((row.split(",") for row in rows), np.dtype((float, len(COLUMNS))))
        except ValueError as error:
            raise RunError(f"{path} is damaged: {str(error)[:200]}") from None
    return dict(zip(COLUMNS, table.T, strict=True))
