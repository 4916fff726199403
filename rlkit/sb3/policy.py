"""An agent's networks as Stable-Baselines3 shows them. These modules share their weights with the agent."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.agent.agent import Agent
from rlkit.core.data import leaves_of, observation_of
from rlkit.core.errors import SpecError
from rlkit.parts.networks.heads import Plain
from rlkit.parts.networks.neural import Head
from rlkit.sb3.images import arranged, images_of, subspaces
from rlkit.sb3.parts import Network


class QNetwork(nn.Module):
    """From a batch of observations, with images' channels first, to Q-values `[B, A]`."""

    obs_to_tensor: Callable[[Any], tuple[Any, bool]]

    def __init__(self, agent: Agent, spec: Network, network: Any) -> None:
        super().__init__()
        is_plain = isinstance(spec.head, Plain) and isinstance(network.head, Head)
        self.features_extractor = network.encoder.extractor
        self.q_net = nn.Sequential(
            *network.hidden, *(network.head.streams[0] if is_plain else [network.head])
        )
        self._channels_last, fields = spec.channels_last, agent.spaces.fields
        self._starts = {name: field.start for name, field in fields.items() if field.start.any()}
        self._parts = (network, agent.actor)  # In a tuple, so that the weights are not registered twice.
        self.eval()

    def forward(self, obs: Any) -> Tensor:
        network, actor = self._parts
        leaves = dict(leaves_of(obs))
        for name in self._channels_last:
            leaves[name] = leaves[name].permute(0, 2, 3, 1)
        for name, start in self._starts.items():
            leaves[name] = leaves[name] - leaves[name].new_tensor(start)
        return actor.noiseless_q(network, observation_of(leaves))


class Policy(nn.Module):
    """Both networks. Its `state_dict` has Stable-Baselines3's keys, unless a slot changes the head."""

    def __init__(self, agent: Agent, target: Any) -> None:
        super().__init__()
        spec = agent.spec.network
        assert isinstance(spec, Network)
        self._agent, self._channels_last = agent, spec.channels_last
        space = agent.spaces.observation_space
        self._image_shapes = {name: subspaces(space)[name].shape for name in images_of(space)}
        self.q_net = QNetwork(agent, spec, agent.network)
        self.q_net_target = QNetwork(agent, spec, target)
        # Not the bound method, which a deep copy of a network would follow to the whole agent.
        self.q_net.obs_to_tensor = self.q_net_target.obs_to_tensor = lambda obs: self.obs_to_tensor(obs)
        self.eval()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "optimizer" or (name in ("q_net", "q_net_target") and hasattr(self, name)):
            raise SpecError(f"policy.{name} cannot be replaced. Use policy_kwargs, or load_state_dict")
        super().__setattr__(name, value)

    def __getstate__(self) -> NoReturn:
        # A copy's `predict` would not follow the copy's weights.
        raise SpecError("a policy cannot be copied or pickled. Copy its q_net, or use DQN.save and DQN.load")

    @property
    def optimizer(self) -> NoReturn:
        raise SpecError(
            "the optimiser is compiled into the update. Pass a function as learning_rate; its state is in "
            "get_parameters()"
        )

    @property
    def device(self) -> torch.device:
        return self._agent.device

    def _arranged(self, observation: Any) -> Any:
        return arranged(observation, self._image_shapes) if self._image_shapes else observation

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """The greedy action, whatever `deterministic` is: exploring belongs to `DQN.predict`."""
        return self.act(observation, deterministic=True), state

    def act(self, observation: Any, deterministic: bool) -> Any:
        if self.q_net.training:
            self.eval()
        return self._agent.predict(self._arranged(observation), deterministic=deterministic)[0]

    def forward(self, obs: Any, deterministic: bool = True) -> Tensor:
        """The index `[B]` of each greedy action."""
        return self.q_net(obs).argmax(dim=1)

    def shown(self, leaves: dict[str, np.ndarray]) -> Any:
        """A copy of the agent's own leaves `[B, ...]`, as a VecEnv's observations."""
        shown: dict[str, Any] = {}
        for name, field in self._agent.spaces.fields.items():
            leaf = np.moveaxis(leaves[name], -1, 1) if name in self._channels_last else leaves[name]
            shown[name] = leaf + field.start if field.leaf.categorical else leaf.copy()
        return observation_of(shown)

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        """What `q_net` takes, and whether `observation` was a batch."""
        leaves, _, batched = self._agent.spaces.encode(self._arranged(observation))
        shown = leaves_of(self.shown(leaves))
        tensors = {name: torch.as_tensor(leaf, device=self.device) for name, leaf in shown.items()}
        return observation_of(tensors), batched

    def set_training_mode(self, mode: bool) -> None:
        self.q_net.train(mode)

    def save(self, path: Any) -> None:
        raise SpecError("a policy is not saved alone. Use DQN.save, or rlkit.export_onnx(model.agent, path)")
