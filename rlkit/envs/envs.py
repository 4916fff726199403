"""One or many envs of any kind, behind arrays that never move."""

import logging
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from rlkit.core.errors import CheckpointError, EnvError
from rlkit.envs.drivers.driver import Driver
from rlkit.envs.footprints import differ, footprint
from rlkit.envs.journal import Journal
from rlkit.envs.spaces.guards import Violation
from rlkit.envs.spaces.spaces import Spaces
from rlkit.envs.spaces.writers import States


class Episode(NamedTuple):
    env: int
    total_reward: float
    length: int


class Envs:
    """Made by `open_envs`. Write `action`, call `step`, and read the rest. Every array is `[E, ...]`.

    Where each env stands: `obs`, `mask`, and `first` (whether `obs` starts an episode).
    The last step: `reward`, `next_obs` and `next_mask` (the true final ones at an episode's end),
    `terminated`, `truncated` (never both), and `live`, which is False where the step only reset the env.
    """

    def __init__(
        self,
        driver: Driver,
        spaces: Spaces,
        journal: Journal,
        *,
        name: str,
        env_id: str | None,
        owned: bool,
        recording: bool,
    ) -> None:
        self.spaces, self.name, self.env_id = spaces, name, env_id
        self.n_envs, self.source, self.time_limit = driver.n_envs, driver.source, driver.time_limit
        self.now, self.after = States(spaces, self.n_envs), States(spaces, self.n_envs)
        self.obs, self.mask = self.now.leaves, self.now.mask
        self.next_obs, self.next_mask = self.after.leaves, self.after.mask
        self.action = np.zeros(self.n_envs, np.int64)
        self.reward = np.zeros(self.n_envs, np.float32)
        self.terminated, self.truncated = np.zeros(self.n_envs, bool), np.zeros(self.n_envs, bool)
        self.first, self.live = np.ones(self.n_envs, bool), np.ones(self.n_envs, bool)
        self.finished: list[Episode] = []
        self.infos: Any = None
        self.steps = 0
        """Live transitions so far."""
        self.returns: Any = [0.0] * self.n_envs
        self.lengths: Any = [0] * self.n_envs
        """Of the episodes in progress. A driver may put arrays in the place of these two lists."""
        self.journal = journal
        self._driver, self._owned, self._recording = driver, owned, recording
        self.is_shared = not owned
        """Whether others can reach the envs."""
        self._footprint: dict[Any, Any] = {}
        self._action_bytes = self.action.data
        self._counts_lives = "EpisodicLifeEnv" in driver.layers and "Monitor" in driver.layers
        driver.attach(self)
        self.reset()

    def step(self) -> int:
        """Steps every env with `action`, and returns the number of live transitions."""
        if self._recording:
            journal = self.journal
            journal.log += self._action_bytes
            if len(journal.log) > journal.max_bytes:
                journal.drop_oldest()
        try:
            count = self._driver.step(self)
        except Violation as violation:
            raise self._explained(violation, f"at step {self.steps + 1}") from None
        self.steps += count
        return count

    def reset(self) -> None:
        """Abandons the episodes in progress, and starts new ones from seeds that no step has followed."""
        self._reset(self.journal.seed_all(again=not self.steps))

    def leave(self) -> None:
        """Notes how the envs stand, if others can reach them."""
        self._footprint = footprint(self.source) if self.is_shared else {}

    def were_moved(self) -> bool:
        """Whether something else has stepped or reset the envs since `leave`."""
        return bool(self._footprint) and differ(self._footprint, footprint(self.source))

    def _reset(self, seed: int) -> None:
        self.returns[:], self.lengths[:] = [0.0] * self.n_envs, [0] * self.n_envs
        try:
            self._driver.reset(self, seed)
        except Violation as violation:
            raise self._explained(violation, f"after {self.steps} steps") from None

    def _explained(self, violation: Violation, when: str) -> EnvError:
        which = "" if violation.row is None else f" (env {violation.row})"
        return EnvError(f"{self.name}{which} {when}: {violation}. Fix the env, or correct this in a wrapper.")

    def end_episode(self, env: int, report: Any) -> None:
        """For drivers. `report` is `info["episode"]`, from a monitor that may sit below reward wrappers."""
        total, length = float(self.returns[env]), int(self.lengths[env])
        self.returns[env], self.lengths[env] = 0.0, 0
        self.journal.played[env] += length
        # A monitor that counted fewer steps than we did has missed some.
        if isinstance(report, dict) and "r" in report and report.get("l", 0) >= length:
            length = int(report["l"])
            if not math.isclose(report["r"], total, rel_tol=1e-5, abs_tol=1e-6):  # monitors round
                total = float(report["r"])
        elif self._counts_lives:
            return  # a life was lost, and the game goes on
        self.finished.append(Episode(env, total, length))

    def note_seeded(self, env: int) -> None:
        """For drivers, once they have written the observation of a reset with a seed."""
        self.journal.fingerprints[env] = self._fingerprint(env)

    def _fingerprint(self, env: int) -> int:
        return zlib.crc32(b"".join(array[env].tobytes() for array in (*self.obs.values(), self.mask)))

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "journal": self.journal.state_dict(), "place": self._place()}

    def _place(self) -> dict[str, Any]:
        return {
            "obs": [array.copy() for array in self.obs.values()],
            "mask": self.mask.copy(),
            "first": self.first.copy(),
            "returns": np.array(self.returns, np.float64),
            "lengths": np.array(self.lengths, np.int64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Replays the envs to their saved places. Where that fails, warns and starts new episodes."""
        try:
            saved = state["journal"]
            steps, seed, generation = int(state["steps"]), int(saved["seed"]), int(max(saved["generations"]))
        except (LookupError, TypeError, ValueError) as error:
            raise CheckpointError(f"The saved state of the envs is not valid: {error!r}") from error
        journal = self.journal
        settings = journal.interval, self._recording, self.finished
        journal.interval, self._recording, self.finished = None, False, []
        try:
            obstacle = self._replay(saved, state["place"])
        except Exception as error:  # An env that went another way may refuse the actions in any manner.
            obstacle = f"replaying its actions raised {error!r:.200}"
        finally:
            journal.interval, self._recording, self.finished = settings
        self.steps = steps
        if obstacle is None:
            return
        logging.getLogger("rlkit").warning(
            "The resume is not exact, and %s starts new episodes: %s.", self.name, obstacle
        )
        journal.seed, journal.generations = seed, [generation] * self.n_envs
        self.reset()

    def _replay(self, saved: dict[str, Any], place: dict[str, Any]) -> str | None:
        """Returns what kept the envs from reaching `place`, if anything did."""
        journal, starts, generations = self.journal, saved["starts"], saved["generations"]
        actions = np.asarray(saved["actions"])
        if len(starts) != self.n_envs:
            return f"it was saved with {len(starts)} envs and now has {self.n_envs}"
        if None in starts or len(actions) > journal.max_steps:
            return f"it would take more than {journal.max_steps:,} steps to replay"
        oldest = generations[starts.index(0)]
        if not self._driver.can_restart and (any(starts) or set(generations) != {oldest}):
            return "this kind of vector env cannot reset its envs one by one"
        # A reset too many would show in wrappers that keep statistics.
        if self.steps or journal.seed != saved["seed"] or set(journal.generations) != {oldest}:
            journal.seed = saved["seed"]
            self._reset(journal.first_seed(oldest))
        # The envs step together, so one that got its seed later idles until that row of the log.
        start_rows, start_row_set = np.array(starts), set(starts)
        for row in range(len(actions) + 1):
            for env in np.flatnonzero(start_rows == row).tolist() if row in start_row_set else ():
                if row or generations[env] != oldest:
                    self.returns[env], self.lengths[env] = 0.0, 0
                    self._driver.restart(self, env, journal.first_seed(generations[env]) + env)
                if self._fingerprint(env) != saved["fingerprints"][env]:
                    return "the same seed gave another observation"
            if row < len(actions):
                self.action[:] = np.where(start_rows <= row, actions[row], self.mask.argmax(axis=1))
                self.step()
        reached = self._place()
        pairs = [*zip(reached.pop("obs"), place["obs"], strict=True)]
        pairs += [(value, place[key]) for key, value in reached.items()]
        if not all(np.array_equal(ours, theirs) for ours, theirs in pairs):
            return "the same seed and actions gave other observations or rewards"
        journal.load_state_dict(saved)
        return None

    def render(self) -> Any:
        """What the first env renders."""
        return self._driver.render()

    def close(self) -> None:
        """Closes the envs if `open_envs` made them."""
        if self._owned:
            self._owned = False
            self._driver.close()
