"""An agent's networks as Stable-Baselines3 shows them. These modules share their weights with the agent."""

from copy import deepcopy
from operator import itemgetter
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from rlkit.agent.agent import Agent
from rlkit.core.errors import SpecError
from rlkit.core.random import seeding_torch
from rlkit.envs import Spaces
from rlkit.sb3 import unsupported
from rlkit.sb3.extractors import Flatten
from rlkit.sb3.inputs import Inputs
from rlkit.sb3.layers import make_real, run_through, show_layers
from rlkit.sb3.parts import Network
from rlkit.sb3.settings import Settings


def their_policy_class(name: str) -> Any:
    try:
        from stable_baselines3 import dqn
    except ImportError:
        raise SpecError(
            f"that needs Stable-Baselines3's own {name}. Install it, or use DQN.save or copy.deepcopy(model)"
        ) from None
    return getattr(dqn, name)


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


class _Shown(nn.Module):
    """What Stable-Baselines3's policies and Q-networks both have."""

    def __init__(self, agent: Agent, settings: Settings, view: Spaces) -> None:
        super().__init__()
        spec = agent.spec.network
        assert isinstance(spec, Network)
        self.inputs, self._name = Inputs(agent.spaces, spec.channels_last), settings.policy
        self.observation_space, self.action_space = view.observation_space, view.action_space
        self.net_arch, self.activation_fn = list(spec.hidden), getattr(nn, spec.activation)
        self._options = settings.policy_kwargs
        self.normalize_images, self.squash_output = settings.policy_kwargs.normalize_images, False

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise unsupported.missing_from_policy(type(self).__name__, name) from None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def obs_to_tensor(self, observation: Any) -> tuple[Any, bool]:
        """What `q_net` takes, and whether `observation` was a batch."""
        return self.inputs.tensors(observation, self.device)

    def is_vectorized_observation(self, observation: Any) -> bool:
        return self.obs_to_tensor(observation)[1]

    def parameters_to_vector(self) -> Any:
        return nn.utils.parameters_to_vector(self.parameters()).detach().cpu().numpy()

    @torch.no_grad()
    def load_from_vector(self, vector: Any) -> None:
        """In place, unlike torch's helper, so the weights stay where the agent reads them."""
        sizes = [weight.numel() for weight in self.parameters()]
        if (values := torch.as_tensor(vector)).shape != (sum(sizes),):
            raise SpecError(
                f"the vector has the shape {tuple(values.shape)}, but there are {sum(sizes)} weights"
            )
        for weight, part in zip(self.parameters(), values.split(sizes), strict=True):
            weight.copy_(part.view_as(weight))

    def save(self, path: Any) -> None:
        """As Stable-Baselines3's own class does, whose `load` opens the file. It holds a pickle."""
        self._as_theirs().save(path)

    @classmethod
    def load(cls, *_: Any, **__: Any) -> NoReturn:
        raise SpecError(
            "a policy's file is a pickle, which rlkit does not open. If you trust it, use the load of "
            "model.policy_class; for a q_net's file, that of stable_baselines3.dqn.policies.QNetwork"
        )

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        """These modules are bound to the agent, so a pickle holds Stable-Baselines3's own."""
        return itemgetter(0), ((self._as_theirs(),),)

    def _as_theirs(self) -> Any:
        """A separate module of Stable-Baselines3's, with these weights."""
        kind, options = their_policy_class(self._name), self._options.with_classes()
        with seeding_torch(0):
            twin = kind(self.observation_space, self.action_space, lambda _: 0.0, **options)
        twin = twin.q_net if isinstance(self, QNetwork) else twin
        for name, network in self.named_modules():
            if isinstance(network, QNetwork):
                network.copy_code_to(twin.get_submodule(name))
        if _shapes(self) != _shapes(twin) or self.inputs.spaces.has_mask_key:
            raise SpecError(
                "Stable-Baselines3 has no policy with these layers or masks, so this one cannot be saved or "
                "copied alone. Use DQN.save, or copy.deepcopy(model)"
            )
        twin.load_state_dict(self.state_dict())
        return twin.to(self.device).eval()


class QNetwork(_Shown):
    """From a batch of observations, with images' channels first, to Q-values `[B, A]`."""

    features_extractor: Any
    q_net: nn.Module

    def __init__(self, agent: Agent, settings: Settings, view: Spaces, network: Any) -> None:
        super().__init__(agent, settings, view)
        self._parts = (network, agent.actor.noiseless_q)  # In a tuple, so that no weight is registered twice.
        self.eval()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("forward", "_predict", "extract_features"):
            self._refuse_code()
        if name == "features_extractor":
            self._parts[0].encoder.extractor = value
        elif name == "q_net":
            make_real(self.q_net)
            run_through(self._parts[0], value)
        super().__setattr__(name, value)

    def _refuse_code(self, *_: Any, **__: Any) -> NoReturn:
        raise SpecError(
            "learn and predict call a Q-network's two parts, and not the network itself. Put the hook or the "
            "code on its features_extractor or its q_net, as in model.q_net.q_net"
        )

    register_forward_hook = register_forward_pre_hook = _refuse_code
    register_backward_hook = register_full_backward_hook = register_full_backward_pre_hook = _refuse_code

    def __deepcopy__(self, memo: dict[int, Any]) -> "QNetwork":
        """Unlike a pickle, a copy stays rlkit's, so it works for any head."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(deepcopy(vars(self), memo))
        return twin

    def copy_code_to(self, theirs: Any) -> None:
        """The user's extractor, layers and hooks, which hold more than their weights."""
        if type(self.features_extractor).__module__ != Flatten.__module__:
            theirs.features_extractor = deepcopy(self.features_extractor)
        if self.q_net is self._parts[0].hidden:
            theirs.q_net = deepcopy(self.q_net)
        elif _shapes(self.q_net) == _shapes(theirs.q_net):
            theirs.q_net = nn.Sequential(*map(deepcopy, self.q_net.children()))

    @property
    def features_dim(self) -> int:
        return self.features_extractor.features_dim

    def forward(self, obs: Any) -> Tensor:
        network, noiseless_q = self._parts
        return noiseless_q(network, self.inputs.for_network(obs))

    def extract_features(self, obs: Any, features_extractor: nn.Module) -> Tensor:
        return features_extractor(self._parts[0].encoder.preprocess(self.inputs.for_network(obs)))

    def _predict(self, observation: Any, deterministic: bool = True) -> Tensor:
        return self(observation).argmax(dim=1)

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """The greedy action by this network's own weights, so also for the target network or a copy."""
        self.eval()
        spaces, (obs, batched) = self.inputs.spaces, self.obs_to_tensor(observation)
        q, legal = self(obs).cpu(), spaces.encode(self.inputs.arranged(observation))[1]
        q = q if legal is None else q.masked_fill(~torch.as_tensor(legal), -torch.inf)
        return spaces.decode(q.argmax(dim=1).numpy(), batched), state

    def set_training_mode(self, mode: bool) -> None:
        self.train(mode)


class Policy(_Shown):
    """Both networks. Its `state_dict` has Stable-Baselines3's keys, unless a slot changes the head."""

    def __init__(self, agent: Agent, settings: Settings, view: Spaces, target: Any) -> None:
        super().__init__(agent, settings, view)
        self._agent, self.features_extractor = agent, None  # As there: each network has its own.
        self.q_net = QNetwork(agent, settings, view, agent.actor.network)
        self.q_net_target = QNetwork(agent, settings, view, target)
        self._show_networks()
        agent.actor.networks.listeners.append(self._show_networks)
        self.eval()

    def _show_networks(self, *_: Any) -> None:
        """Again after each change, which may have given the target network other layers."""
        shown = self.q_net, self.q_net_target
        earlier = [one._modules.get("q_net") for one in shown]
        for one, layers in zip(shown, show_layers([one._parts[0] for one in shown], earlier), strict=True):
            one._modules.update(features_extractor=one._parts[0].encoder.extractor, q_net=layers)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "optimizer" or (name in ("q_net", "q_net_target") and hasattr(self, name)):
            raise SpecError(f"policy.{name} cannot be replaced. Use policy_kwargs, or load_state_dict")
        super().__setattr__(name, value)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """The greedy action, whatever `deterministic` is: exploring belongs to `DQN.predict`."""
        return self.act(observation, deterministic=True), state

    def act(self, observation: Any, deterministic: bool) -> Any:
        if self._modules["q_net"].training:  # type: ignore[union-attr]  # Quicker than `self.q_net`.
            self.eval()
        return self._agent.predict(self.inputs.arranged(observation), deterministic=deterministic)[0]

    def forward(self, obs: Any, deterministic: bool = True) -> Tensor:
        """The index `[B]` of each greedy action."""
        return self.q_net._predict(obs)

    _predict = forward

    def extract_features(self, obs: Any, features_extractor: nn.Module) -> Tensor:
        return self.q_net.extract_features(obs, features_extractor)

    def set_training_mode(self, mode: bool) -> None:
        self.q_net.train(mode)
        self.training = mode
