"""The CSV files of a run: a row for each training episode, and one for each evaluation."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlkit.core.files import atomic_write
from rlkit.runs.errors import RunError, accessing


class Columns(NamedTuple):
    """The first is a whole number that rises from row to row."""

    header: str
    row_format: str

    @property
    def names(self) -> list[str]:
        return self.header.split(",")


EPISODES = Columns("episode,step,return,length,loss,epsilon", "%d,%d,%.12g,%d,%.6g,%.6g\n")
EVALUATIONS = Columns("step,mean,std,min,max,length", "%d,%.12g,%.12g,%.12g,%.12g,%.6g\n")


class History(NamedTuple):
    """The columns of a run's logs."""

    episodes: dict[str, np.ndarray]
    evaluations: dict[str, np.ndarray] | None = None


class CsvLog:
    """Appends after the row that starts with `last`. Later ones are past the checkpoint.

    On Windows, a spreadsheet that shows the file locks it. New rows then wait in a file beside it.
    """

    def __init__(self, path: Path, columns: Columns, last: int) -> None:
        self._path, self._waiting, self._columns = path, waiting_rows_of(path), columns
        self._rows: list[Sequence[float]] = []
        self.add = self._rows.append
        with accessing("write", path):
            kept = [row for row in (_rows_of(path, columns) if path.exists() else []) if row[0] <= last]
            self._write(path, "".join(f"{line}\n" for _, line in kept))
            self._waiting.unlink(missing_ok=True)
        self.last_found = kept[-1][0] if kept else 0

    def flush(self, *, to_disk: bool = False) -> None:
        """With `to_disk`, the rows outlast a power cut, as the checkpoint that counts them will."""
        with accessing("write", self._path):
            try:
                file = self._path.open("ab")
            except PermissionError:
                if to_disk:
                    self._write(self._waiting, self._new_text())
                return
            with file:
                text = self._new_text()
                self._rows.clear()
                file.write(text.encode())
                if to_disk:
                    file.flush()
                    os.fsync(file.fileno())
                    self._waiting.unlink(missing_ok=True)

    def _new_text(self) -> str:
        return "".join([self._columns.row_format % row for row in self._rows]).replace(",nan,", ",,")

    def _write(self, path: Path, rows: str) -> None:
        with atomic_write(path) as file:
            file.write(f"{self._columns.header}\n{rows}".encode())


def waiting_rows_of(path: Path) -> Path:
    return path.with_name(f".waiting-{path.name}")


def _rows_of(path: Path, columns: Columns) -> list[tuple[int, str]]:
    """In their order, however a spreadsheet has sorted them."""
    rows = _numbered_rows(path, columns)
    with suppress(FileNotFoundError):
        known = {number for number, _ in rows}
        rows += [row for row in _numbered_rows(waiting_rows_of(path), columns) if row[0] not in known]
    return sorted(rows)


def read_log(path: Path, columns: Columns) -> dict[str, np.ndarray]:
    """Each column `[rows]`, with NaN for no loss. A row that is still being written is left out."""
    with accessing("read", path):
        rows = _rows_of(path, columns)
    try:
        cells = (line.replace(",,", ",nan,").split(",") for _, line in rows)
        table = np.fromiter(cells, np.dtype((float, len(columns.names))))
    except ValueError as error:
        raise RunError(f"{path} is damaged: {str(error)[:200]}") from None
    return dict(zip(columns.names, table.T, strict=True))


def _numbered_rows(path: Path, columns: Columns) -> list[tuple[int, str]]:
    lines, rows, has_header = path.read_text("utf-8-sig", errors="replace").split("\n"), [], False
    width = len(columns.names)
    for place, written in enumerate(lines, 1):
        line = written.replace('"', "").replace(" ", "")  # Every cell is a number, or a column's name.
        cells = line.split(",")
        if len(cells) == width and cells[0].isdecimal() and cells[-1] and "\0" not in line:
            rows.append((int(cells[0]), line))
        elif line == columns.header:
            has_header = True
        # A last line with no end is still being written, and a power cut leaves zero bytes.
        elif line.strip(",") and place < len(lines) and "\0" not in line:
            raise RunError(
                f"{path} is damaged: line {place} is {line[:60]!r}, not a row of {columns.header}. Save it "
                "with those columns and commas between them, or move it away"
            )
    if rows and not has_header:
        raise RunError(f"{path} is not a log of this run: its first line must be {columns.header}")
    return rows
