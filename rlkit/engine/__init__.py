"""What acts and learns. It knows tensors and a clock, and nothing of envs or files."""

from rlkit.engine.actor import Actor, build_actor
from rlkit.engine.devices import choose_backend, parse_device
from rlkit.engine.diagnosis.stats import Stats
from rlkit.engine.edits.rebuilding import carried_over
from rlkit.engine.gpu import build_trainer
from rlkit.engine.loop import EpisodeRecord, Loop
from rlkit.engine.predictor import Predictor
from rlkit.engine.spec import AgentSpec
from rlkit.engine.trainer import Trainer

__all__ = [
    "Actor",
    "AgentSpec",
    "EpisodeRecord",
    "Loop",
    "Predictor",
    "Stats",
    "Trainer",
    "build_actor",
    "build_trainer",
    "carried_over",
    "choose_backend",
    "parse_device",
]
