"""The promises of a target network."""

import gymnasium
import torch
from hypothesis import strategies as st
from torch import Tensor, nn

from rlkit.core.weights import flat_weights
from rlkit.engine import Actor
from rlkit.specs.slots import LearnerParts
from rlkit.testing import strategies
from rlkit.testing.promises import NotApplicable, Promises, require
from rlkit.testing.subject import Subject, small_spec

promise = Promises("sync", cost=8)
_PATIENCE, _EPISODE = 200_000, 10


class _Bench:
    """A target network whose online one has just gained 1 in each weight, and a running mean of 5."""

    def __init__(self, subject: Subject, n_envs: int = 1) -> None:
        layout = strategies.layout_of(gymnasium.spaces.Box(-1, 1, (2,)), 2)
        self._context = context = subject.context(layout, n_envs=n_envs, encoder=nn.BatchNorm1d(2))
        actor = Actor(small_spec(), context)
        parts = LearnerParts(actor.network, actor.objective(context), None, actor.copy_network)
        self._sync = context.build("sync", subject.part, parts)
        self.online, self.target = actor.network, self._sync.network
        if self.target is self.online:
            raise NotApplicable("targets come from the online network")
        self.start = _weights(self.target)
        flat_weights(self.online).add_(1)
        _running_mean(self.online).fill_(5)

    @torch.no_grad()
    def run_until_moved(self, limit: int = _PATIENCE) -> int | None:
        """The steps after which the target first changes, at one update a step."""
        clock, n_envs = self._context.clock, self._context.n_envs
        watched = next(self.target.parameters()).detach().numpy()
        before = watched.tobytes()
        with self._context.seeded():
            while clock.steps < limit:
                clock.steps += n_envs
                clock.episodes = clock.steps // _EPISODE
                for refresh in self._context.ledger.refreshers.values():
                    refresh()
                self._sync.after_step()
                for _ in range(n_envs):
                    self._sync.after_update()
                if watched.tobytes() != before:
                    return clock.steps
        return None


def _weights(network: nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def _running_mean(network: nn.Module) -> Tensor:
    return next(buffer for name, buffer in network.named_buffers() if name.endswith("running_mean"))


@promise()
def no_gradient_reaches_the_target(subject: Subject) -> None:
    """The target network shares no weights with the online one, so an update alone never moves it."""
    bench = _Bench(subject)
    require(
        torch.equal(_weights(bench.target), bench.start), "changing the online weights changed the target"
    )


@promise()
def the_target_follows_the_online_network(subject: Subject) -> None:
    """In time the target's weights move towards the online ones, which the sync leaves alone."""
    bench = _Bench(subject)
    online = _weights(bench.online)
    require(bench.run_until_moved(), f"the target has not moved after {_PATIENCE:,} steps")
    require(torch.equal(_weights(bench.online), online), "the online weights changed")
    before, after = (bench.start - online).norm(), (_weights(bench.target) - online).norm()
    require(after < before, "the distance between the two goes from {} to {}", before, after)


@promise()
def running_statistics_follow_too(subject: Subject) -> None:
    """When the target's weights move, so do its running statistics, such as BatchNorm's."""
    bench = _Bench(subject)
    if bench.run_until_moved():
        mean = _running_mean(bench.target)
        require(mean > 0, "the online running mean is 5, but after a sync the target's is {}", mean)


@promise(n_envs=st.sampled_from([7, 3, 8, 64]))
def syncs_do_not_depend_on_n_envs(subject: Subject, n_envs: int) -> None:
    """A sync that is due within a vector step is not missed."""
    if steps := _Bench(subject).run_until_moved():
        moved = _Bench(subject, n_envs).run_until_moved(limit=steps + n_envs)
        require(
            moved, f"one env has its first sync after {steps:,} steps, but {n_envs} envs have none by then"
        )
