"""Keeping a network's tensors where the compiled steps and the optimiser look for them."""

import logging
from operator import is_
from typing import Any

from torch import Tensor, nn

from rlkit.core.errors import SpecError


class NetworkEdits:
    """`p.data = ...`, `vector_to_parameters` and `.to()` put new memory in the place of a network's own.

    Training would go on in the old memory, and never change the network again.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        places: list[Any] = [
            (table, name, member, f"{path}.{name}".lstrip("."))
            for path, module in network.named_modules()
            for table in (module._modules, module._parameters, module._buffers)
            for name, member in table.items()
            if member is not None
        ]
        self._tables, self._names, self._members, self._paths = zip(*places, strict=True)
        self._tensors = [member for member in self._members if isinstance(member, Tensor)]
        self._homes = {id(tensor): tensor.data for tensor in self._tensors}
        self._addresses = [tensor.data_ptr() for tensor in self._tensors]
        self._trained = [(name, weight, weight.requires_grad) for name, weight in network.named_parameters()]

    def take_in(self, to_train: bool) -> None:
        """Copy the values of every replaced tensor into the network's own, and put that back."""
        if self._network.training:  # Or dropout would apply to acting and to targets.
            self._network.eval()
        if not (
            all(map(is_, map(dict.get, self._tables, self._names), self._members))
            and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
        ):
            self._take_back()
        if to_train:
            self._require_same_training()

    def _take_back(self) -> None:
        found = map(dict.get, self._tables, self._names)
        # Cloned, because a new tensor may be a view of another one's own memory.
        values = [value.detach().clone() if isinstance(value, Tensor) else value for value in found]
        misfits, converted = [], False
        for table, name, own, path, value in zip(
            self._tables, self._names, self._members, self._paths, values, strict=True
        ):
            table[name] = own
            if (home := self._homes.get(id(own))) is not None:
                own.data = home
            if home is not None and isinstance(value, Tensor) and value.shape == home.shape:
                converted |= (value.dtype, value.device) != (home.dtype, home.device)
                home.copy_(value)
            elif value is not own:
                misfits.append(path)
        if misfits:
            raise SpecError(
                f"agent.network.{misfits[0]} was replaced, but only a built network's values can change, so "
                "it was put back. Use load_state_dict, or make a new agent with another spec or `encoder=`"
            )
        if converted:
            logging.getLogger("rlkit").warning(
                "agent.network cannot change its type or device, and was put back. "
                "Convert a copy.deepcopy of it, or load the agent with `device=`."
            )

    def _require_same_training(self) -> None:
        for name, weight, trained in self._trained:
            if weight.requires_grad != trained:
                raise SpecError(
                    f"requires_grad of agent.network.{name} was changed, but the update is already built. "
                    f"Set it back to {trained}; layers can be frozen in a module given as `encoder=`"
                )
