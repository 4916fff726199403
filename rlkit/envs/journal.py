"""What it takes to bring envs back to where they are: each one's last seed, and the actions since.

Seeding costs more than a step (on ALE, as much as 250 steps), and replaying costs as much as playing. So an
env is given a new seed at the first episode that starts `interval` steps or more after its last one.
"""

import hashlib
from typing import Any

import numpy as np

RESEED_INTERVAL = 2_000
MAX_STEPS = 100_000
MAX_ACTIONS_KEPT = 2**24
# ALE takes seeds below 2**31, and env i adds i.
_SEED_RANGE = 2**31 - 2**20


class Journal:
    def __init__(self, seed: int, n_envs: int, interval: int | None) -> None:
        self.seed = seed % _SEED_RANGE
        self.interval = interval
        """None if the envs are never given a seed one by one."""
        self.generations = [-1] * n_envs
        """How many seeds each env had before its latest."""
        self.played = [0] * n_envs
        """The steps of the episodes that each env has finished since then."""
        self.starts: list[int | None] = [None] * n_envs
        """The row of `log` at which each env got its seed. None once that row has been dropped."""
        self.fingerprints = [0] * n_envs
        """A checksum of the observation that the seed gave."""
        self.log = bytearray()
        """Rows of int64 actions, one for each step of all envs."""
        self.max_steps = min(MAX_STEPS, MAX_ACTIONS_KEPT // n_envs)
        self._row_bytes = 8 * n_envs
        self.max_bytes = self.max_steps * self._row_bytes

    def first_seed(self, generation: int) -> int:
        """Env i's seed in a generation is this plus i."""
        if generation == 0:
            return self.seed
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{generation}".encode()).digest()) % _SEED_RANGE

    def seed_all(self, again: bool) -> int:
        """Starts over for a reset of every env. Returns the first env's seed: a new one, unless `again`."""
        n_envs, generation = len(self.starts), max(0, max(self.generations) + (not again))
        self.generations, self.played, self.starts = [generation] * n_envs, [0] * n_envs, [0] * n_envs
        self.log.clear()
        return self.first_seed(generation)

    def seed_if_due(self, env: int) -> int | None:
        """The seed for the episode that `env` starts now, or None to let its own stream go on."""
        if self.interval is None or self.played[env] < self.interval:
            return None
        self.generations[env] += 1
        self.played[env] = 0
        self.starts[env] = len(self.log) // self._row_bytes
        self._trim()
        return self.first_seed(self.generations[env]) + env

    def drop_oldest(self) -> None:
        """Gives up on the envs that have gone longest without a seed, until they get one."""
        self.starts = [start or None for start in self.starts]
        self._trim()

    def _trim(self) -> None:
        rows = min((start for start in self.starts if start is not None), default=len(self.log))
        del self.log[: rows * self._row_bytes]
        self.starts = [None if start is None else start - rows for start in self.starts]

    def state_dict(self) -> dict[str, Any]:
        rows = b"" if None in self.starts else bytes(self.log)
        return {
            "seed": self.seed,
            "generations": list(self.generations),
            "played": list(self.played),
            "starts": list(self.starts),
            "fingerprints": list(self.fingerprints),
            "actions": np.frombuffer(rows, np.int64).reshape(-1, len(self.starts)).astype(np.int32),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seed = int(state["seed"])
        self.generations, self.played, self.starts[:], self.fingerprints = (
            np.array(state[key], np.int64).reshape(len(self.starts)).tolist()
            for key in ("generations", "played", "starts", "fingerprints")
        )
        self.log[:] = np.asarray(state["actions"], np.int64).tobytes()
