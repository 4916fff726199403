"""The parts of Rainbow (Hessel et al., 2018), and the quantile value models."""

from rlkit.parts import Contribution, hookimpl
from rlkit_rainbow.categorical import C51
from rlkit_rainbow.noisy import Noisy
from rlkit_rainbow.presets import PRESETS
from rlkit_rainbow.prioritized import Prioritized
from rlkit_rainbow.quantiles import Iqn, Quantile

__all__ = ["C51", "Iqn", "Noisy", "Prioritized", "Quantile"]


@hookimpl
def rlkit_contribute() -> Contribution:
    return Contribution(parts=[Prioritized, C51, Quantile, Iqn, Noisy], presets=PRESETS)
