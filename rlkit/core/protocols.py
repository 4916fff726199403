"""What each part of an agent must do. B counts rows, A actions and N outputs for an action.

A method marked *traced* runs inside a compiled step. It is plain torch on fixed shapes: it keeps its
state in tensors and changes them in place, and it calls no `.item()` and branches on no tensor's value.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from torch import Tensor

from rlkit.core.clock import ScheduleUnit
from rlkit.core.data import Atoms, Batch, Loss, Observation, Transition

if TYPE_CHECKING:
    from rlkit.core.backup import Backup, RuleInputs


@runtime_checkable
class QNetwork(Protocol):
    """A `torch.nn.Module` from observations to raw outputs.

    If it has a method `observe(obs, live)`, that is called (traced) with each step's observations.
    """

    def __call__(self, obs: Observation, /) -> Tensor:
        """Traced. Raw outputs `[B, A, N]`, which the value model gives a meaning."""


@runtime_checkable
class TargetRule(Protocol):
    """Which next actions to back up, and with what weights."""

    def backup(self, step: "RuleInputs") -> "Backup":
        """Traced."""


@runtime_checkable
class ReplayBuffer(Protocol):
    """Keeps one-step records and gives batches of n-step windows."""

    def add(self, transition: Transition) -> None:
        """Traced. Keep the live rows."""

    def sample(self, size: int) -> Batch:
        """Traced. Never called before the first `add`."""

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        """Traced. The size of each row's error `[B]`, free of its importance weight."""


@runtime_checkable
class ExplorationSchedule(Protocol):
    """A pure function of time in plain Python. It also serves learning rates and the like."""

    @property
    def unit(self) -> ScheduleUnit:
        """What `time` counts."""

    def level(self, time: int) -> float: ...


@runtime_checkable
class Policy(Protocol):
    """How to act on Q-values while learning."""

    def probabilities(self, q: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        """Traced. `[B, A]`, zero where `mask` is false. There, `q` is hugely negative."""


@runtime_checkable
class ValueModel(Protocol):
    """What a network's N outputs for an action mean, and how wrong they are."""

    def atoms(self, raw: Tensor) -> Atoms:
        """Traced. Raw outputs `[B, A, N]` as distributions `[B, A, M]`."""

    def loss(self, raw: Tensor, target: Atoms) -> Loss:
        """Traced. The taken actions' outputs `[B, N]` against a target mixture `[B, K * M]`."""


@runtime_checkable
class Learner(Protocol):
    """When and how the network changes."""

    def observe(self, transition: Transition) -> None:
        """Traced. Called once for each step of the envs."""

    def learn(self) -> None:
        """Plain Python, called once between two steps. Runs the compiled updates that are due."""


class Optimizer(Protocol):
    """Moves one flat vector of weights."""

    def step(self, gradient: Tensor, learning_rate: Tensor) -> None:
        """Traced."""


class TargetNetwork(Protocol):
    """The network that targets are read from, and how it follows the online one."""

    @property
    def network(self) -> QNetwork: ...

    def after_update(self) -> None:
        """Traced."""

    def after_step(self) -> None:
        """Plain Python, called once between two steps, before any update."""


@runtime_checkable
class Stateful(Protocol):
    """A part with state to save.

    Loading writes into the tensors that `state_dict` returns. A part that also holds Python values or
    NumPy arrays takes them back in a method `load_state_dict(state)`.
    """

    def state_dict(self) -> Mapping[str, Any]:
        """A tree of dicts, lists, JSON scalars, tensors and arrays."""


class Compiled(Protocol):
    """A step that a backend has taken. Look `run` up at each call: the backend may replace it."""

    @property
    def run(self) -> Callable[[], None]: ...
