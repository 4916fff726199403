"""An agent's greedy policy as one ONNX graph, from the env's own observations to its own actions."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.agent.agent import Agent
from rlkit.core.data import observation_of
from rlkit.core.errors import RlkitError
from rlkit.core.files import atomic_write
from rlkit.core.layout import PLAIN
from rlkit.envs.spaces.actions import MASK_KEY

OPSET = 18
OUTPUTS = ("q_values", "action")
# The exporter takes a size of 0 or 1 for a constant.
_EXAMPLE_ROWS = 3


class ExportError(RlkitError):
    """An agent that cannot be exported, or a file that cannot be written."""


class Greedy(nn.Module):
    """Takes each leaf, then the mask if it has an input of its own; gives Q-values `[B, A]` and actions."""

    actions: Tensor

    def __init__(self, agent: Agent, masked: bool) -> None:
        super().__init__()
        self.network, self._actor, self._masked = agent.network, agent.actor, masked
        self._names = list(agent.spaces.fields)
        self._starts = {
            name: torch.tensor(field.start)
            for name, field in agent.spaces.fields.items()
            if field.start.any()
        }
        self.register_buffer("actions", torch.tensor(agent.spaces.actions.table))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        given = dict(zip(self._names, inputs, strict=False))
        leaves = {
            name: leaf - self._starts[name] if name in self._starts else leaf for name, leaf in given.items()
        }
        mask = inputs[-1] if self._masked else given.get(MASK_KEY)
        q, action = self._actor(observation_of(leaves), None if mask is None else mask.bool(), None)
        return q, self.actions[action]


def export_onnx(agent: Agent, path: str | os.PathLike[str], *, mask: bool | None = None) -> list[str]:
    """Write the greedy policy for onnxruntime, and return the names of its inputs.

    The inputs are batches of any size: `observation`, or `observation.KEY` for each leaf of a Dict or Tuple.
    With `mask` there is also `action_mask`, bool `[B, A]`: by default, if the agent learned with masks that
    are not part of its observations. The outputs are `q_values` and `action`.
    """
    if not isinstance(agent, Agent):
        raise ExportError(f"expected an rlkit.Agent, not {agent!r}. That of an rlkit.sb3.DQN is model.agent")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ExportError('exporting needs an extra. In a clone of rlkit, run: pip install ".[onnx]"')
    agent = agent.snapshot("cpu")
    if mask is None:
        mask = agent.spaces.layout.masked and not agent.spaces.has_mask_key
    examples = _examples(agent, mask)
    with _quietly():
        try:
            program = _trace(Greedy(agent, mask).eval(), tuple(examples.values()))
            graph = torch.onnx.export(
                program, input_names=list(examples), output_names=OUTPUTS, opset_version=OPSET, verbose=False
            )
        except Exception as error:
            reason = str(error.__cause__ or error).strip().splitlines()[0]
            raise ExportError(
                f"the network cannot be exported: {reason[:300]}. Write its modules in plain torch, with no "
                "branch on a tensor's value"
            ) from error
    assert graph is not None
    graph.rename_axes({graph.model.graph.inputs[0].shape[0]: "batch"})  # type: ignore[index, dict-item]
    for node in graph.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    try:
        with atomic_write(path) as file:
            file.write(graph.model_proto.SerializeToString())
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror}") from None
    return list(examples)


def _examples(agent: Agent, mask: bool) -> dict[str, Tensor]:
    spaces, examples = agent.spaces, {}
    for name, field in spaces.fields.items():
        leaf = field.leaf
        example = np.full((_EXAMPLE_ROWS, *leaf.shape), field.start, leaf.dtype)
        examples["observation" if name == PLAIN else f"observation.{name}"] = torch.from_numpy(example)
    own_mask = spaces.layout.leaves.get(MASK_KEY)
    if mask:
        examples[MASK_KEY] = torch.ones(_EXAMPLE_ROWS, spaces.layout.n_actions, dtype=torch.bool)
    elif spaces.has_mask_key and (own_mask is None or own_mask.shape != (spaces.actions.count,)):
        raise ExportError(
            f"the observation's {MASK_KEY!r} is not one flag for each action. Export with a mask"
        )
    return examples


def _trace(policy: Greedy, examples: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    """A module that calls `len` on a tensor fixes the batch size, unless the slower tracer reads its code."""
    shapes = (tuple({0: torch.export.Dim("batch")} for _ in examples),)
    try:
        return torch.export.export(policy, examples, dynamic_shapes=shapes)
    except torch._dynamo.exc.UserError:
        return torch.export.export(policy, examples, dynamic_shapes=shapes, strict=True)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of packages that it does not need."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
