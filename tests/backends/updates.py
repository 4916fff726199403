"""A whole double DQN update on one flat vector of weights, with none of rlkit's parts."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.adam import adam

from rlkit.backends import get_backend
from rlkit.core.random import Stream


def _flattened(network, stream):
    sizes = [parameter.numel() for parameter in network.parameters()]
    flat = stream.normal(sum(sizes)) / 5
    for parameter, part in zip(network.parameters(), flat.split(sizes), strict=True):
        parameter.data = part.view(parameter.shape)
    return flat


class Learner:
    def __init__(self, backend, hidden=(33, 64), batch=32, actions=3, activation=nn.ReLU, device="cpu"):
        def network():
            widths = zip((5, *hidden), hidden, strict=False)
            layers = [part for a, b in widths for part in (nn.Linear(a, b), nn.LayerNorm(b), activation())]
            return nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(hidden[-1], actions)).to(device)

        self.stream = stream = Stream(0, device)
        self.online, self.target, self.batch = network(), network(), batch
        self.weights, self.target_weights = _flattened(self.online, stream), _flattened(self.target, stream)
        self.obs, self.reward, self.action = (
            stream.normal(100, 5),
            stream.normal(100),
            stream.integers(actions, 100),
        )
        self.moments = [torch.zeros_like(self.weights) for _ in range(2)]
        self.count, self.rate = torch.zeros((), device=device), torch.tensor(1e-2, device=device)
        self.step = get_backend(backend).compile(self.update, stream)

    def update(self):
        rows = self.stream.integers(100, self.batch)
        with torch.no_grad():
            following = self.obs[(rows + 1) % 100]
            best = self.online(following).argmax(1, keepdim=True)
            target = self.reward[rows] + 0.99 * self.target(following).gather(1, best)[:, 0]
        loss = F.huber_loss(self.online(self.obs[rows]).gather(1, self.action[rows, None])[:, 0], target)
        gradient = torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(self.online.parameters()))])
        with torch.no_grad():
            gradient = gradient * (1 / gradient.norm()).clamp(max=1)
            gradient = torch.where(gradient.isfinite().all(), gradient, 0)
            state = [self.weights], [gradient], self.moments[:1], self.moments[1:], [], [self.count]
            settings = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-3, "weight_decay": 0, "lr": self.rate}
            adam(*state, foreach=False, differentiable=True, amsgrad=False, maximize=False, **settings)
            self.target_weights.lerp_(self.weights, 0.1)

    def after(self, updates):
        for _ in range(updates):
            self.step.run()
        return torch.stack([self.weights, self.target_weights])
