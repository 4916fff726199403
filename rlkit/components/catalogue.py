"""The built-in parts and presets, offered through the same hook as any plugin's."""

from rlkit.components.buffers import Uniform
from rlkit.components.heads import Dueling, Plain
from rlkit.components.networks import Auto, Cnn, Dense, Mlp
from rlkit.components.optimizers import Adam, AdamW, RmsProp, Sgd
from rlkit.components.policies import Boltzmann, EpsilonGreedy
from rlkit.components.presets import PRESETS
from rlkit.components.replay_learner import Replay
from rlkit.components.rules import Double, ExpectedSarsa, Sarsa, Vanilla
from rlkit.components.schedules import Constant, Exponential, Linear
from rlkit.components.syncs import NoSync, Periodic, Polyak
from rlkit.components.tables import Table
from rlkit.components.tabular_learner import Tabular
from rlkit.components.values import Scalar
from rlkit.specs.hook import Contribution, hookimpl


@hookimpl
def rlkit_contribute() -> Contribution:
    return Contribution(
        parts=[
            *(Table, Mlp, Cnn, Auto, Plain, Dueling, Dense),
            *(Vanilla, Double, Sarsa, ExpectedSarsa, Scalar, Uniform),
            *(Constant, Linear, Exponential, EpsilonGreedy, Boltzmann),
            *(Tabular, Replay, Adam, AdamW, RmsProp, Sgd, NoSync, Periodic, Polyak),
        ],
        presets=PRESETS,
    )
