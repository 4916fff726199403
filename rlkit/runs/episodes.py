"""The CSV with a row for each training episode."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlkit.core.files import atomic_write
from rlkit.runs.errors import RunError, accessing

if TYPE_CHECKING:
    from rlkit.agent.callbacks import EpisodeRecord

COLUMNS = ("episode", "step", "return", "length", "loss", "epsilon")
_HEADER = ",".join(COLUMNS)


class EpisodeLog:
    """Appends after row `episodes`. Later rows are from after the checkpoint, and will be played again.

    On Windows, a spreadsheet that shows the file locks it. New rows then wait in a file beside it.
    """

    def __init__(self, path: Path, episodes: int) -> None:
        self._path, self._waiting = path, waiting_rows_of(path)
        self._rows: list[EpisodeRecord] = []
        with accessing("write", path):
            kept = [row for row in (_rows_of(path) if path.exists() else []) if row[0] <= episodes]
            _write(path, "".join(f"{line}\n" for _, line in kept))
            self._waiting.unlink(missing_ok=True)
        if (last := kept[-1][0] if kept else 0) < episodes:
            logging.getLogger("rlkit").warning("%s has lost episodes %d to %d.", path, last + 1, episodes)

    def add(self, episode: "EpisodeRecord") -> None:
        self._rows.append(episode)

    def flush(self, *, to_disk: bool = False) -> None:
        """With `to_disk`, the rows outlast a power cut, as the checkpoint that counts them will."""
        with accessing("write", self._path):
            try:
                file = self._path.open("ab")
            except PermissionError:
                if to_disk:
                    _write(self._waiting, _as_text(self._rows))
                return
            with file:
                rows, self._rows = self._rows, []
                file.write(_as_text(rows).encode())
                if to_disk:
                    file.flush()
                    os.fsync(file.fileno())
                    self._waiting.unlink(missing_ok=True)


def waiting_rows_of(path: Path) -> Path:
    return path.with_name(f".waiting-{path.name}")


def _as_text(rows: "list[EpisodeRecord]") -> str:
    return "".join(["%d,%d,%.12g,%d,%.6g,%.6g\n" % row for row in rows]).replace(",nan,", ",,")  # noqa: UP031


def _write(path: Path, rows: str) -> None:
    with atomic_write(path) as file:
        file.write(f"{_HEADER}\n{rows}".encode())


def _rows_of(path: Path) -> list[tuple[int, str]]:
    """In the order of their episodes, however a spreadsheet has sorted them."""
    rows = _numbered_rows(path)
    with suppress(FileNotFoundError):
        known = {number for number, _ in rows}
        rows += [row for row in _numbered_rows(waiting_rows_of(path)) if row[0] not in known]
    return sorted(rows)


def read_episodes(path: Path) -> dict[str, np.ndarray]:
    """Each column `[episodes]`, with NaN for no loss. A row that is still being written is left out."""
    with accessing("read", path):
        rows = _rows_of(path)
    try:
        cells = (line.replace(",,", ",nan,").split(",") for _, line in rows)
        table = np.fromiter(cells, np.dtype((float, len(COLUMNS))))
    except ValueError as error:
        raise RunError(f"{path} is damaged: {str(error)[:200]}") from None
    return dict(zip(COLUMNS, table.T, strict=True))


def _numbered_rows(path: Path) -> list[tuple[int, str]]:
    lines, rows, has_header = path.read_text("utf-8-sig", errors="replace").split("\n"), [], False
    for place, written in enumerate(lines, 1):
        line = written.replace('"', "").replace(" ", "")  # Every cell is a number, or a column's name.
        cells = line.split(",")
        if len(cells) == len(COLUMNS) and cells[0].isdecimal() and cells[-1] and "\0" not in line:
            rows.append((int(cells[0]), line))
        elif line == _HEADER:
            has_header = True
        # A last line with no end is still being written, and a power cut leaves zero bytes.
        elif line.strip(",") and place < len(lines) and "\0" not in line:
            raise RunError(
                f"{path} is damaged: line {place} is {line[:60]!r}, not a row of {_HEADER}. Save it with "
                "those columns and commas between them, or move it away"
            )
    if rows and not has_header:
        raise RunError(f"{path} is not an episode log: its first line must be {_HEADER}")
    return rows
