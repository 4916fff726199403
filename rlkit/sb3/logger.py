"""The logger of a run that has none of Stable-Baselines3's callbacks, and so needs none of its code."""

import glob
import os
from collections import Counter, defaultdict
from numbers import Real
from typing import Any

from rlkit.agent.tensorboard import EventFile
from rlkit.core.errors import SpecError


def run_folder(root: str, name: str, new: bool) -> str:
    """`root/name_N`: the next number for a new run, and the latest for one that goes on."""
    endings = (
        path.rpartition("_")[2] for path in glob.glob(glob.escape(os.path.join(root, name)) + "_[0-9]*")
    )
    latest = max((int(ending) for ending in endings if ending.isdecimal()), default=0)
    return os.path.join(root, f"{name}_{latest + new}")


class Logger:
    """Collects values, and at `dump` prints them as a table or writes them for TensorBoard."""

    def __init__(self, prints: bool = False, folder: str | None = None, first_step: int = 0) -> None:
        self.name_to_value: dict[str, Any] = defaultdict(float)
        self._excluded: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self.dir, self._prints = folder, prints
        self._file = None if folder is None else EventFile(folder, first_step)
        self.is_silent = not prints and folder is None

    def get_dir(self) -> str | None:
        return self.dir

    def record(self, key: str, value: Any, exclude: str | tuple[str, ...] | None = None) -> None:
        self.name_to_value[key], self._excluded[key] = value, exclude

    def record_mean(self, key: str, value: float, exclude: str | tuple[str, ...] | None = None) -> None:
        self._counts[key] += 1
        mean = self.name_to_value[key]
        self.record(key, mean + (value - mean) / self._counts[key], exclude)

    def _values_for(self, output: str) -> dict[str, Any]:
        values = self.name_to_value
        return {key: values[key] for key, exclude in self._excluded.items() if output not in (exclude or ())}

    def dump(self, step: int = 0) -> None:
        if self._prints and (values := self._values_for("stdout")):
            print(_table(values), flush=True)
        if self._file is not None:
            values = self._values_for("tensorboard")
            if wrong := [key for key, value in values.items() if not isinstance(value, float | int | Real)]:
                raise SpecError(
                    f"{wrong[0]!r} is not a number. Record it from a BaseCallback, or give set_logger one of "
                    "Stable-Baselines3's loggers"
                )
            self._file.write(values, step)
        for collected in (self.name_to_value, self._excluded, self._counts):
            collected.clear()

    def flush(self) -> None:
        if self._file is not None:
            self._file.flush()


def _table(values: dict[str, Any]) -> str:
    rows, section = [], ""
    for key, value in sorted(values.items()):
        group, slash, name = key.rpartition("/")
        if slash and group != section:
            rows.append((f"{group}/", ""))
        section = group
        rows.append(
            (f"   {name}" if slash else name, f"{value:.3g}" if isinstance(value, float) else str(value))
        )
    left, right = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = "-" * (left + right + 7)
    return "\n".join([rule, *(f"| {name:<{left}} | {text:<{right}} |" for name, text in rows), rule])
