"""What every source of steps keeps: the arrays, their guards, and the episodes in progress."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.core.step_arrays import Episode, StepArrays
from rlkit.envs.spaces.spaces import Spaces
from rlkit.envs.spaces.writers import StateWriter


class StepRecord:
    def __init__(self, spaces: Spaces, n_envs: int, cast: bool = False) -> None:
        self.spaces, self.arrays = spaces, StepArrays(spaces.layout, n_envs)
        self.now, self.after = (
            StateWriter(spaces, one, cast) for one in (self.arrays.now, self.arrays.after)
        )
        self.returns, self.lengths = np.zeros(n_envs), np.zeros(n_envs, np.int64)
        """Of the episodes in progress."""
        self.finished: list[Episode] = []
        self.last_infos: list[dict[str, Any]] = [{} for _ in range(n_envs)]
        """With which each env's latest episode ended."""

    def start_episode(self, env: int) -> None:
        self.arrays.first[env], self.returns[env], self.lengths[env] = True, 0.0, 0

    def end_episode(
        self, env: int, info: Mapping[str, Any], report: Any = None, needs_report: bool = False
    ) -> None:
        """`report` is `info["episode"]`, from a monitor that may sit below wrappers that change rewards."""
        total, length = self.returns.item(env), self.lengths.item(env)
        self.start_episode(env)
        # A monitor that counted fewer steps than we did has missed some.
        if isinstance(report, dict) and "r" in report and report.get("l", 0) >= length:
            length = int(report["l"])
            if not math.isclose(report["r"], total, rel_tol=1e-5, abs_tol=1e-6):  # monitors round
                total = float(report["r"])
        elif needs_report:
            return  # a life was lost, and the game goes on
        self.last_infos[env] = dict(info)  # The env may use its own again.
        self.finished.append(Episode(env, total, length))

    def _place(self) -> list[np.ndarray]:
        now = self.arrays.now
        return [now.mask, self.arrays.first, self.returns, self.lengths, *now.leaves.values()]

    def state_dict(self) -> dict[str, Any]:
        """Where each env stands."""
        mask, first, returns, lengths, *obs = (array.copy() for array in self._place())
        return {"obs": obs, "mask": mask, "first": first, "returns": returns, "lengths": lengths}

    def load_state_dict(self, place: dict[str, Any], rows: slice = slice(None)) -> None:
        for own, saved in zip(self._place(), _listed(place), strict=True):
            own[:] = saved[rows]

    def stands_at(self, place: dict[str, Any]) -> bool:
        return all(map(np.array_equal, self._place(), _listed(place)))


def _listed(place: dict[str, Any]) -> list[np.ndarray]:
    return [place["mask"], place["first"], place["returns"], place["lengths"], *place["obs"]]
