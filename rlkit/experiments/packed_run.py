"""A run, packed with all that a process on another machine needs to carry it out."""

import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import cloudpickle
import gymnasium
import torch
from threadpoolctl import threadpool_limits

from rlkit.checkpoint.contents import versions_for
from rlkit.core.errors import SpecError
from rlkit.engine import AgentSpec
from rlkit.experiments.fingerprint import Fingerprint
from rlkit.experiments.run import Result, Run, carry_out


def _versions_of(run: Run) -> dict[str, str]:
    return versions_for(run.spec if isinstance(run.spec, AgentSpec) else AgentSpec())


class PackedRun:
    def __init__(self, run: Run) -> None:
        self.run, self._versions = run, _versions_of(run)
        self._fingerprint = Fingerprint((run, self._versions))
        self.key = self._fingerprint.digest[:32]
        """The same for two runs only if they would give the same result."""

    def pack(self) -> bytes:
        with _sending_whole(self._fingerprint.modules):
            try:
                return cloudpickle.dumps((self.run, self._versions, self._fingerprint.envs))
            except (TypeError, ValueError, pickle.PicklingError) as error:
                raise SpecError(
                    f"a part, env function, baseline or probe cannot be sent to a worker: {error}. Make that "
                    "object inside the function, or pass workers=0 to run in this process"
                ) from error


def carry_out_packed(packed: bytes) -> Result:
    """What a worker does."""
    try:
        run, versions, envs = pickle.loads(packed)
        if (installed := _versions_of(run)) != versions:
            raise SpecError(f"a worker has {installed}, but the run needs {versions}. Install the same there")
    except Exception as error:
        return Result.of_error(error)
    gymnasium.registry.update(envs)
    return carry_out_on_one_thread(run)


def carry_out_on_one_thread(run: Run) -> Result:
    """The order of a sum, and so a run's result, can depend on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            return carry_out(run)
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _sending_whole(names: Iterable[str]) -> Iterator[None]:
    """A loose file beside a script is not on a cluster's nodes, so its code travels. A package's does not."""
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if name in sys.modules and name not in already]
    loose = [module for module in modules if not module.__package__ and module.__name__ != "__main__"]
    for module in loose:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in loose:
            cloudpickle.unregister_pickle_by_value(module)
