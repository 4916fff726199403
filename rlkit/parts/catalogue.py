"""The built-in parts and presets, offered through the same hook as any plugin's."""

from rlkit.parts.learners.optimizers import Adam, AdamW, RmsProp, Sgd
from rlkit.parts.learners.replay import Replay
from rlkit.parts.learners.syncs import NoSync, Periodic, Polyak
from rlkit.parts.learners.tabular import Tabular
from rlkit.parts.networks.heads import Dueling, Plain
from rlkit.parts.networks.neural import Auto, Cnn, Dense, Mlp
from rlkit.parts.networks.tables import Table
from rlkit.parts.policies import Boltzmann, EpsilonGreedy
from rlkit.parts.presets import PRESETS
from rlkit.parts.replay.uniform import Uniform
from rlkit.parts.rules import Double, ExpectedSarsa, Sarsa, Vanilla
from rlkit.parts.schedules import Constant, Exponential, Hyperbolic, Linear
from rlkit.parts.values import Scalar
from rlkit.specs.hook import Contribution, hookimpl


@hookimpl
def rlkit_contribute() -> Contribution:
    return Contribution(
        parts=[
            *(Table, Mlp, Cnn, Auto, Plain, Dueling, Dense),
            *(Vanilla, Double, Sarsa, ExpectedSarsa, Scalar, Uniform),
            *(Constant, Linear, Exponential, Hyperbolic, EpsilonGreedy, Boltzmann),
            *(Tabular, Replay, Adam, AdamW, RmsProp, Sgd, NoSync, Periodic, Polyak),
        ],
        presets=PRESETS,
    )
