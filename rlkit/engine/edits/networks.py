"""The online network and its copies, and following whatever a user does to them."""

import logging
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

from torch import Tensor, nn

from rlkit.core.cloning import refuse_late_hook
from rlkit.core.errors import CheckpointError, SpecError
from rlkit.core.follower import copy_attributes
from rlkit.core.torch_modes import plain_torch
from rlkit.core.weights import Flat, flat_of, flatten, require_trainable
from rlkit.engine.edits.mirror import mirror
from rlkit.engine.edits.watch import Watch

log = logging.getLogger("rlkit")
_GLOBAL_HOOKS = tuple(
    table
    for name, table in vars(nn.modules.module).items()
    if name.startswith("_global_") and isinstance(table, dict)
)


class Networks:
    """Until a network is lent, nobody can have changed it, and nothing is watched.

    Args:
        check: Raises unless the online network's outputs fit the agent.
    """

    def __init__(self, online: nn.Module, check: Callable[[], None]) -> None:
        self.online, self._check = online, check
        self.copies: list[nn.Module] = []
        self.listeners: list[Callable[[Flat | None], None]] = []
        """Each is told of a change. If the networks have other tensors now, it gets the earlier weights."""
        self.watch: Watch | None = None
        self._lent = {"network": online}
        self._as_built = self._makeup()
        self._shared_homes: list[tuple[Tensor, Tensor]] = []
        """Where weights were before they moved. Another process may still be reading them there."""

    def add_copy(self, copy: nn.Module) -> nn.Module:
        """Make a second build equal to the online network, and give it every later layer and hook."""
        copy_everything(self.online, copy)
        self.copies.append(copy)
        return copy

    def lend(self, network: nn.Module) -> nn.Module:
        """A copy that is lent is its user's: it gets the online network's layers only if its weights must."""
        if self.watch is None or network not in self._lent.values():
            self.take_in()
            self._lent |= {} if network is self.online else {"target": network}
            self._watch_from_now()
        return network

    def _watch_from_now(self) -> None:
        self.watch = Watch({**self._lent, "torch": _GLOBAL_HOOKS})
        self._forms = {name: _forms(network) for name, network in self._lent.items()}
        self._weights, self._buffers = self._current_weights(), self._current_buffers()

    def _current_weights(self) -> list[Any]:
        return [
            (_layers(network), [(id(one), one.requires_grad, _place(one)) for one in network.parameters()])
            for network in self._lent.values()
        ]

    def _current_buffers(self) -> list[Any]:
        return [_place(one) for network in self._lent.values() for one in network.buffers()]

    def publish(self) -> None:
        for home, weight in self._shared_homes:
            if home.shape == weight.shape:
                home.copy_(weight.detach())

    def pass_over_own_changes(self) -> None:
        """After eager steps. What a module has done to its own attributes is no edit."""
        if self.watch and self.watch.changed() and self._current_weights() == self._weights:
            self._watch_from_now()

    def take_in(self) -> None:
        """Follow whatever has been done to the lent networks."""
        if self.watch is None or not self.watch.changed():
            return
        with plain_torch():
            for name, network in self._lent.items():
                network.eval()  # Or dropout would apply to acting and to targets.
                _convert_back(network, self._forms[name])
                _return_to_flat(network)
            if self.watch.changed():
                self._follow(self.watch)

    def _follow(self, watch: Watch) -> None:
        if any(weight._post_accumulate_grad_hooks for weight in self.online.parameters()):
            refuse_late_hook()
        is_rebuilt = (self._current_weights(), self._current_buffers()) != (self._weights, self._buffers)
        if is_rebuilt:
            try:
                require_trainable(self.online)
                self._check()
            except (SpecError, RuntimeError) as error:
                raise SpecError(f"the change of {watch.undo(draws=False)} was undone: {error}") from error
        for copy in self.copies:
            is_ours = copy not in self._lent.values()
            if _forms(copy) != _forms(self.online) or (is_ours and _layers(copy) != _layers(self.online)):
                copy_everything(self.online, copy)
            elif is_ours:
                mirror(self.online, copy)
                copy_attributes(self.online, copy)
        earlier = self._rearrange() if is_rebuilt else None
        self._watch_from_now()
        for listener in self.listeners:
            listener(earlier)

    def _rearrange(self) -> Flat:
        earlier, flat = flat_of(self.online), flatten(self.online)
        for copy in self.copies:
            flatten(copy, flat.parameters)
        if earlier.vector.is_cpu and earlier.vector.is_shared():
            flat.vector.share_memory_()
            homes = zip(earlier.split(earlier.vector).values(), earlier.parameters.values(), strict=True)
            self._shared_homes += [(home, weight) for home, weight in homes if weight.requires_grad]
        return earlier

    def _makeup(self) -> dict[str, Any]:
        modules = self.online.named_modules(prefix="network")
        return {
            "layers": _layers(self.online),
            "frozen": [name for name, one in self.online.named_parameters() if not one.requires_grad],
            "hooks": [path for path, one in modules if _has_hooks(one)],
        }

    def edits(self) -> dict[str, Any]:
        """What a checkpoint must know of the changes since the network was built."""
        return {name: now for name, now in self._makeup().items() if now != self._as_built[name]}

    def take_edits(self, edits: Mapping[str, Any]) -> None:
        """Those of a checkpoint, before its weights are loaded."""
        own = self._makeup()
        if different := own["layers"].items() ^ edits.get("layers", own["layers"]).items():
            raise CheckpointError(
                f"its {min(different)[0]} was changed after the agent was built, and a checkpoint holds no "
                "code. Make the same change to a new agent's network, and pass that as `network=`"
            )
        for path in sorted(set(edits.get("hooks", ())) - set(own["hooks"]))[:1]:
            log.warning("The saved %s had a hook. A checkpoint holds no code, so register it again.", path)
        if "frozen" in edits:
            for name, weight in self.online.named_parameters():
                weight.requires_grad_(name not in edits["frozen"])
            self._rearrange()


def copy_everything(source: nn.Module, destination: nn.Module) -> None:
    """Layers, hooks, weights and attributes."""
    mirror(source, destination)
    flatten(destination.eval())
    theirs = _tensors(source)
    for name, tensor in _tensors(destination).items():
        if 0 not in tensor.stride():
            tensor.detach().copy_(theirs[name].detach())
    copy_attributes(source, destination)


def _has_hooks(module: nn.Module) -> bool:
    tables = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(tables) or any(weight._backward_hooks for weight in module.parameters(recurse=False))


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def _forms(network: nn.Module) -> dict[str, Any]:
    return {name: (one.shape, one.device, one.dtype) for name, one in _tensors(network).items()}


def _place(tensor: Tensor) -> tuple[Any, ...]:
    """It stays the same when the memory is shared with another process."""
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape


def _layers(network: nn.Module) -> dict[str, str]:
    """Each module's class with its tensors' shapes, each function that one holds, and the tied weights."""
    layers, owners = {}, dict[Tensor, str]()
    for path, module in network.named_modules(prefix="network"):
        weights = dict(module.named_parameters(path, recurse=False))
        shapes = [list(one.shape) for one in (*weights.values(), *module.buffers(recurse=False))]
        layers[path] = f"{type(module).__name__}{shapes or ''}"
        layers |= {name: owners[one] for name, one in weights.items() if owners.setdefault(one, name) != name}
        for name, value in vars(module).items():
            if isinstance(value, FunctionType | BuiltinFunctionType):
                layers[f"{path}.{name}"] = value.__name__
    return layers


def _convert_back(network: nn.Module, forms: Mapping[str, Any]) -> None:
    converted = False
    for name, tensor in _tensors(network).items():
        shape, *kind = forms.get(name, [None])
        if tensor.shape == shape and [tensor.device, tensor.dtype] != kind:
            tensor.data, converted = tensor.data.to(*kind), True
    if converted:
        log.warning(
            "agent.network cannot change its type or device, and was put back. "
            "Convert a copy.deepcopy of it, or load the agent with `device=`."
        )


def _return_to_flat(network: nn.Module) -> None:
    """`p.data = ...` and `vector_to_parameters` give a weight new memory, which training would not see."""
    flat, present = flat_of(network), set(network.parameters())
    homes = zip(flat.parameters.values(), flat.split(flat.vector).values(), strict=True)
    moved = [
        (one, home)
        for one, home in homes
        if one in present and one.shape == home.shape and not one.is_set_to(home)
    ]
    # Cloned first, because the new memory may be another weight's own.
    for (weight, home), value in zip(moved, [one.detach().clone() for one, _ in moved], strict=True):
        weight.data = home.copy_(value)
