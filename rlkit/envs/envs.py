"""One or many envs of any kind, behind arrays that never move."""

import logging
from contextlib import suppress
from copy import deepcopy
from typing import Any

from rlkit.core.errors import CheckpointError, EnvError
from rlkit.core.state import unstorable_in
from rlkit.envs.drivers.driver import Driver
from rlkit.envs.outside_use import differ, footprint
from rlkit.envs.record import StepRecord
from rlkit.envs.resuming.stack import NotExactError
from rlkit.envs.resuming.statistics import Statistics, statistics_in
from rlkit.envs.spaces.guards import Violation

log = logging.getLogger("rlkit")


class Envs:
    """Made by `open_envs`. Write `action`, call `step`, and read the rest. Every array is `[E, ...]`.

    Where each env stands: `obs`, `mask`, and `first` (whether `obs` starts an episode).
    The last step: `reward`, `next_obs` and `next_mask` (the true final ones at an episode's end),
    `terminated`, `truncated` (never both), and `live`, which is False where the step only reset the env.
    """

    def __init__(self, driver: Driver, record: StepRecord, name: str, owned: bool, seed: int | None) -> None:
        self.record, self.name, self.source, arrays = record, name, driver.source, record.arrays
        self.n_envs, self.time_limit = driver.facts.n_envs, driver.facts.time_limit
        self.obs, self.mask, self.first = arrays.now.leaves, arrays.now.mask, arrays.first
        self.next_obs, self.next_mask = arrays.after.leaves, arrays.after.mask
        self.action, self.reward, self.live = arrays.action, arrays.reward, arrays.live
        self.terminated, self.truncated = arrays.terminated, arrays.truncated
        self.finished, self.returns, self.lengths = record.finished, record.returns, record.lengths
        self.last_infos = record.last_infos
        self.observation, self.render, self.last = driver.observation, driver.render, driver.last
        self.steps = 0
        """Live transitions so far."""
        self.is_shared = not owned
        """Whether others can reach the envs."""
        self._driver, self._owned, self._seed = driver, owned, seed
        self._is_disturbed, self._footprint, self._looks = False, dict[Any, Any](), 0
        self._statistics: Statistics = []
        self.reset(seed)
        # Only a reset shows whether there are masks.
        self.gives_masks = driver.mask_source is not None
        self.spaces = record.spaces.with_masks(self.gives_masks or record.spaces.layout.masked)

    @property
    def infos(self) -> Any:
        return self._driver.infos

    def step(self) -> int:
        """Steps every env with `action`, and returns the number of live transitions."""
        try:
            count = self._driver.step()
        except Violation as violation:
            raise self._explained(violation, f"at step {self.steps + 1}") from None
        self.steps += count
        return count

    def reset(self, seed: int | None = None) -> None:
        """Abandons the episodes in progress, and starts new ones."""
        try:
            self._driver.reset(seed)
        except Violation as violation:
            raise self._explained(violation, f"after {self.steps} steps") from None
        self._is_disturbed, self.live[:] = False, True

    def _explained(self, violation: Violation, when: str) -> EnvError:
        which = "" if violation.row is None else f" (env {violation.row})"
        return EnvError(f"{self.name}{which} {when}: {violation}. Fix the env, or correct this in a wrapper.")

    def disturb(self) -> None:
        """The envs may not stand where the arrays say, so `ready` will start new episodes."""
        self._is_disturbed, self._seed = True, None

    def leave(self) -> None:
        """Notes how the envs stand, if others can reach them, for `ready` to compare with."""
        if not self._is_disturbed:  # After a step that failed, workers may never answer.
            self._footprint = footprint(self.source) if self.is_shared else {}
            self.statistics()

    def watch(self) -> None:
        """Called at each step of someone who may be playing on these envs, in the middle of a run."""
        self._looks += self.is_shared
        if self._looks == 1:
            self.leave()
        elif self._looks == 2 and self._were_moved():  # By its end, the play may have left them as they were.
            self.disturb()

    def _were_moved(self) -> bool:
        if self._is_disturbed:
            return True
        return bool(self._footprint) and differ(self._footprint, footprint(self.source))

    def ready(self) -> None:
        if self._is_disturbed or self._footprint or self._looks:
            if self._were_moved():
                # Before the first step, the seed has fixed nothing yet: agents may take turns on one env.
                self.reset(None if self.steps else self._seed)
            self._footprint, self._looks = {}, 0

    def statistics(self) -> Statistics:
        """Those of the libraries' normalising wrappers. Closed envs give the last ones seen."""
        if any("Normalize" in layer for layer in self._driver.facts.layers):
            with suppress(Exception):
                self._statistics = deepcopy(statistics_in(self._driver.state_dict()))
        return self._statistics

    def state_dict(self) -> dict[str, Any]:
        """An env that cannot be saved must not cost the user the agent."""
        state: dict[str, Any] = {"steps": self.steps, "disturbed": self._were_moved()}
        try:
            own = self._driver.state_dict()
            problem = unstorable_in(own)
            problem = problem and f"its state_dict holds a {problem}, which is not a JSON value or an array"
        except Exception as error:
            problem = f"asking for its state raised {error!r:.200}"
        if not problem:
            return {**state, "driver": own}
        log.warning("The checkpoint leaves out the state of %s: %s.", self.name, problem)
        return {**state, "driver": None}

    def load_state_dict(self, state: dict[str, Any], place: dict[str, Any]) -> None:
        """Brings the envs to their saved `place`. Where that cannot be done, says so and starts anew."""
        try:
            steps, is_disturbed, own = int(state["steps"]), bool(state["disturbed"]), state["driver"]
        except (LookupError, TypeError, ValueError) as error:
            raise CheckpointError(f"The saved state of the envs is not valid: {error!r}") from error
        try:
            obstacle = "the checkpoint does not hold its state" if own is None else self._driver.decline(own)
            if obstacle is None:
                self.record.load_state_dict(place)
                self._driver.restore(own)
                if not self.record.stands_at(place):
                    raise NotExactError("the same actions led to other observations or rewards")
                self._is_disturbed = is_disturbed
            elif statistics_in(own):
                self.reset()  # The first observations were scaled by new statistics.
        except Exception as error:  # An env that is not the saved one may fail in any manner.
            is_ours = isinstance(error, NotExactError)
            obstacle = str(error) if is_ours else f"restoring it raised {error!r:.200}"
            self.reset()
        self.steps = steps
        if obstacle and steps and not is_disturbed:
            log.warning("The resume is not exact, and %s starts a new episode: %s.", self.name, obstacle)

    def close(self) -> None:
        """Closes the envs if `open_envs` made them."""
        if self._owned:
            self._owned = False
            self._driver.close()
