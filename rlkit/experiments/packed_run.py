"""A run, packed with all that a process on another machine needs to carry it out."""

import pickle
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import ModuleType

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec
from threadpoolctl import threadpool_limits

from rlkit.core.errors import SpecError
from rlkit.core.memory import sharing_memory
from rlkit.core.torch_modes import one_thread
from rlkit.experiments.kept_runs import loaded_files
from rlkit.experiments.run import Result, Run, carry_out


class Packer:
    """A run's code may make any env that is registered here, so all of them travel with it."""

    def __init__(self) -> None:
        self._loose = _loose_modules()
        self._registry: list[bytes] = []
        with _sending_whole(self._loose):
            for spec in list(gymnasium.registry.values()):
                with suppress(Exception):  # An env that no run makes must not stop them.
                    self._registry.append(cloudpickle.dumps(self._portable(spec)))

    def pack(self, run: Run) -> bytes:
        ids = [recipe.env for recipe in (run.task.env, run.task.eval_env) if isinstance(recipe.env, str)]
        own = {name: self._portable(gymnasium.registry[name]) for name in ids}
        with _sending_whole(self._loose):
            try:
                return pickle.dumps((self._registry, cloudpickle.dumps((run, run.versions, own))))
            except (TypeError, ValueError, pickle.PicklingError) as error:
                raise SpecError(
                    f"a part, env function, baseline or probe cannot be sent to a worker: {error}. Make that "
                    "object inside the function, or pass workers=0 to run in this process"
                ) from error

    def _portable(self, spec: EnvSpec) -> EnvSpec:
        """With the user's own class in place of its name, which may mean nothing in another process."""
        module, _, name = str(spec.entry_point).partition(":")
        if module != "__main__" and module not in self._loose:
            return spec
        return replace(spec, entry_point=getattr(sys.modules[module], name, spec.entry_point))


def carry_out_packed(packed: bytes, crowding: Mapping[str, range] | None = None) -> Result:
    """What a worker does."""
    registry, pickled_run = pickle.loads(packed)
    # A package that is imported here registers its envs again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for pickled in registry:
        with suppress(Exception):
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec
    try:
        run, versions, own = pickle.loads(pickled_run)
        if run.versions != versions:
            raise SpecError(
                f"a worker has {run.versions}, but the run needs {versions}. Install the same there"
            )
    except Exception as error:
        return Result.of_error(error)
    gymnasium.registry.update(own)
    with sharing_memory(crowding or {}):
        return carry_out_on_one_thread(run).model_copy(update={"files": loaded_files()})


def carry_out_on_one_thread(run: Run) -> Result:
    """The order of a sum, and so a run's result, can depend on the number of threads."""
    with one_thread(), threadpool_limits(1):
        return carry_out(run)


def _loose_modules() -> dict[str, ModuleType]:
    """A lone file beside a script is not on a cluster's nodes, so its code travels. A package's does not."""
    standard, loose = sysconfig.get_path("stdlib"), {}
    for name, module in list(sys.modules.items()):
        facts = vars(module) if type(module) is ModuleType else {}
        file = str(facts.get("__file__"))
        is_installed = "site-packages" in file or "dist-packages" in file or file.startswith(standard)
        if (
            file.endswith(".py")
            and not (is_installed or facts.get("__package__"))
            and module.__name__ == name
        ):
            loose[name] = module
    loose.pop("__main__", None)
    return loose


@contextmanager
def _sending_whole(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    added = [modules[name] for name in modules.keys() - cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
