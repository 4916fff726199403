"""An agent's tie to its envs. A loaded agent has none until it learns, and its replay waits on disk."""

import logging
import os
from typing import Any

from rlkit.checkpoint.contents import Contents, blaming
from rlkit.core.errors import EnvError
from rlkit.core.state import restore
from rlkit.engine.actor import Model
from rlkit.engine.loop import Loop
from rlkit.engine.trainer import build_training
from rlkit.envs import Envs, Spaces, is_safe_id, open_envs


class Attachment:
    def __init__(self, model: Model, spaces: Spaces, backend: str) -> None:
        self._model, self._spaces, self._backend = model, spaces, backend
        self.loop: Loop | None = None
        self.env_id: str | None = None
        self.n_envs = 1
        self._waiting: tuple[str | os.PathLike[str], dict[str, Any]] | None = None

    def expect(self, path: str | os.PathLike[str], saved: Contents) -> None:
        """Take over the env and the training state of a checkpoint, without opening either."""
        self.env_id, self.n_envs = saved.env_id, saved.n_envs
        self._waiting = None if saved.training is None else (path, saved.training)

    def default_env(self) -> str:
        if self.env_id is None:
            raise EnvError("this agent's env was not made from a plain id, so pass the env as `env=`")
        if self.loop is None and not is_safe_id(self.env_id):
            raise EnvError(
                f"the checkpoint names the env {self.env_id!r}, and making it would import a module. "
                "If you trust that module, name the env yourself"
            )
        return self.env_id

    def open(self, env: Any) -> Loop:
        """Attach `env`, as many times over as before if it is an id or a function."""
        n_envs = self.n_envs if isinstance(env, str) or callable(env) else None
        return self.attach(open_envs(env, n_envs=n_envs, seed=self._model.context.seed, spaces=self._spaces))

    def attach(self, envs: Envs) -> Loop:
        """Build all that training needs, and restore it if a checkpoint holds it."""
        loop = Loop(build_training(self._model, envs, self._backend))
        if self._waiting is not None and envs.n_envs != self.n_envs:
            logging.getLogger("rlkit").warning(
                "The agent was saved with %d envs and now has %d, so it keeps its weights but starts a new "
                "replay and optimiser.",
                *(self.n_envs, envs.n_envs),
            )
        elif self._waiting is not None:
            path, state = self._waiting
            with blaming(path):
                restore(loop.training.context.ledger.state, state)
        self.loop, self._waiting, self.env_id, self.n_envs = loop, None, envs.env_id, envs.n_envs
        return loop

    def training_state(self) -> dict[str, Any] | None:
        """What a checkpoint should hold, whether it is in memory or still in the file that was loaded."""
        if self.loop is not None:
            return self.loop.training.collect_state()
        return None if self._waiting is None else self._waiting[1]
