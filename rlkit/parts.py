"""The built-in parts, and every name that the author of a part needs."""

from rlkit.components.buffers import RingSpec, Uniform
from rlkit.components.descent import Descent, DescentSpec
from rlkit.components.heads import Dueling, Plain
from rlkit.components.networks import Auto, Cnn, Dense, Mlp
from rlkit.components.optimizers import Adam, AdamW, RmsProp, Sgd
from rlkit.components.policies import Boltzmann, EpsilonGreedy
from rlkit.components.replay_learner import Replay
from rlkit.components.ring import Ring
from rlkit.components.rules import Double, ExpectedSarsa, Sarsa, Vanilla
from rlkit.components.schedules import Constant, Exponential, Linear
from rlkit.components.syncs import NoSync, Periodic, Polyak
from rlkit.components.tables import Table
from rlkit.components.tabular_learner import Tabular
from rlkit.components.values import Scalar, huber
from rlkit.core.backup import ILLEGAL, Backup, RuleInputs, mixture, pick
from rlkit.core.context import Context
from rlkit.core.data import Atoms, Batch, Loss, Observation, Transition, leaves_of, map_tensors
from rlkit.core.errors import (
    CheckpointError,
    CompileError,
    DivergenceError,
    EnvError,
    PluginError,
    SpecError,
    TooLargeError,
)
from rlkit.core.layout import Layout, Leaf
from rlkit.core.objective import Objective
from rlkit.core.protocols import (
    ExplorationSchedule,
    Learner,
    Optimizer,
    Policy,
    QNetwork,
    ReplayBuffer,
    TargetNetwork,
    TargetRule,
    ValueModel,
)
from rlkit.core.random import Stream
from rlkit.specs.hook import Contribution, hookimpl
from rlkit.specs.slots import (
    BufferSpec,
    HeadSpec,
    LayerSpec,
    LearnerParts,
    LearnerSpec,
    NetworkSpec,
    OptimizerSpec,
    PolicySpec,
    ScheduleSpec,
    SyncSpec,
    TargetSpec,
    ValueSpec,
)
from rlkit.specs.spec import PartSpec, Slot

__all__ = [
    "ILLEGAL",
    "Adam",
    "AdamW",
    "Atoms",
    "Auto",
    "Backup",
    "Batch",
    "Boltzmann",
    "BufferSpec",
    "CheckpointError",
    "Cnn",
    "CompileError",
    "Constant",
    "Context",
    "Contribution",
    "Dense",
    "Descent",
    "DescentSpec",
    "DivergenceError",
    "Double",
    "Dueling",
    "EnvError",
    "EpsilonGreedy",
    "ExpectedSarsa",
    "ExplorationSchedule",
    "Exponential",
    "HeadSpec",
    "LayerSpec",
    "Layout",
    "Leaf",
    "Learner",
    "LearnerParts",
    "LearnerSpec",
    "Linear",
    "Loss",
    "Mlp",
    "NetworkSpec",
    "NoSync",
    "Objective",
    "Observation",
    "Optimizer",
    "OptimizerSpec",
    "PartSpec",
    "Periodic",
    "Plain",
    "PluginError",
    "Policy",
    "PolicySpec",
    "Polyak",
    "QNetwork",
    "Replay",
    "ReplayBuffer",
    "Ring",
    "RingSpec",
    "RmsProp",
    "RuleInputs",
    "Sarsa",
    "Scalar",
    "ScheduleSpec",
    "Sgd",
    "Slot",
    "SpecError",
    "Stream",
    "SyncSpec",
    "Table",
    "Tabular",
    "TargetNetwork",
    "TargetRule",
    "TargetSpec",
    "TooLargeError",
    "Transition",
    "Uniform",
    "ValueModel",
    "ValueSpec",
    "Vanilla",
    "hookimpl",
    "huber",
    "leaves_of",
    "map_tensors",
    "mixture",
    "pick",
]
