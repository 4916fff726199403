"""Value-based reinforcement learning on Gymnasium. Names load on first use, so importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlkit.agent.agent import Agent as Agent
    from rlkit.agent.callbacks import Callback as Callback
    from rlkit.agent.callbacks import EpisodeRecord as EpisodeRecord
    from rlkit.agent.evaluation import Evaluation as Evaluation
    from rlkit.agent.evaluation import evaluate as evaluate
    from rlkit.agent.logs import Log as Log
    from rlkit.agent.monitors import Checkpoint as Checkpoint
    from rlkit.agent.monitors import EvalCallback as EvalCallback
    from rlkit.agent.monitors import StopAtReturn as StopAtReturn
    from rlkit.agent.spec import AgentSpec as AgentSpec
    from rlkit.agent.spec import load_spec as load_spec
    from rlkit.agent.spec import preset as preset
    from rlkit.agent.tensorboard import TensorBoard as TensorBoard
    from rlkit.core.errors import RlkitError as RlkitError
    from rlkit.engine import Stats as Stats
    from rlkit.experiments.comparing import compare as compare
    from rlkit.experiments.tuning import tune as tune
    from rlkit.export.onnx import export_onnx as export_onnx
    from rlkit.specs.registry import presets as presets

_EXPORTS = {
    "agent.agent": ["Agent"],
    "agent.callbacks": ["Callback", "EpisodeRecord"],
    "agent.evaluation": ["Evaluation", "evaluate"],
    "agent.logs": ["Log"],
    "agent.monitors": ["Checkpoint", "EvalCallback", "StopAtReturn"],
    "agent.spec": ["AgentSpec", "load_spec", "preset"],
    "agent.tensorboard": ["TensorBoard"],
    "core.errors": ["RlkitError"],
    "engine": ["Stats"],
    "experiments.comparing": ["compare"],
    "experiments.tuning": ["tune"],
    "export.onnx": ["export_onnx"],
    "specs.registry": ["presets"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rlkit-agents")
    if name == "parts":
        return import_module("rlkit.parts")
    if name not in _HOMES:
        raise AttributeError(f"module 'rlkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"rlkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
