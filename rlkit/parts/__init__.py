"""The built-in parts, and every name that the author of a part needs."""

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
from rlkit.core.follower import Follower
from rlkit.core.layout import Layout, Leaf
from rlkit.core.metrics import Metric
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
from rlkit.parts.learners.descent import Descent, DescentSpec
from rlkit.parts.learners.optimizers import Adam, AdamW, RmsProp, Sgd
from rlkit.parts.learners.replay import Replay
from rlkit.parts.learners.syncs import NoSync, Periodic, Polyak
from rlkit.parts.learners.tabular import Tabular
from rlkit.parts.networks.heads import Dueling, Plain
from rlkit.parts.networks.neural import Auto, Cnn, Dense, Mlp
from rlkit.parts.networks.tables import Table
from rlkit.parts.policies import Boltzmann, EpsilonGreedy
from rlkit.parts.replay.ring import Ring
from rlkit.parts.replay.uniform import RingSpec, Uniform
from rlkit.parts.rules import Double, ExpectedSarsa, Sarsa, Vanilla
from rlkit.parts.schedules import Constant, Exponential, Hyperbolic, Linear
from rlkit.parts.values import Scalar, huber
from rlkit.specs.hook import Contribution, hookimpl
from rlkit.specs.slot_field import Slot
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
from rlkit.specs.spec import PartSpec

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
    "Follower",
    "HeadSpec",
    "Hyperbolic",
    "LayerSpec",
    "Layout",
    "Leaf",
    "Learner",
    "LearnerParts",
    "LearnerSpec",
    "Linear",
    "Loss",
    "Metric",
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
