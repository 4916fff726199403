"""The promises of a network. A head, a layer and a value model's head are checked inside one."""

from functools import partial

import gymnasium
import hypothesis
import torch
from hypothesis import strategies as st
from torch import Tensor

from rlkit.core.data import Observation, leaves_of, map_tensors
from rlkit.core.errors import SpecError, TooLargeError
from rlkit.core.random import Stream
from rlkit.core.weights import in_training, trainable
from rlkit.testing import strategies
from rlkit.testing.promises import NotApplicable, Promises, require, require_close, require_shape
from rlkit.testing.subject import Subject

promise = Promises(
    *("network", "head", "layer", "value"),
    cost=4,
    space=strategies.observation_spaces(),
    seed=strategies.seeds(),
)
_ACTIONS = 3


class _Bench:
    """A network, with its weights moved from where they start, which may be zero."""

    def __init__(
        self, subject: Subject, space: gymnasium.Space, seed: int, n_actions: int = _ACTIONS
    ) -> None:
        self.layout, spec = strategies.layout_of(space, n_actions), subject.agent
        self.context = subject.context(self.layout, seed=seed)
        try:
            self.network = self.context.build("network", spec.network, spec.value).eval()
        except (SpecError, TooLargeError):
            hypothesis.reject()  # A network may refuse a kind of observation.
        with self.context.seeded():
            for parameter in trainable(self.network):
                parameter.data += 0.05 * torch.randn_like(parameter)
        self.obs = strategies.observations(self.layout, 3, seed)

    def predict(self, obs: Observation, deterministic: bool = True, seed: int = 0) -> Tensor:
        streams = self.context.ledger.drawing_from(Stream(seed), deterministic)
        with torch.no_grad(), streams, self.context.child(str(seed)).seeded():
            return self.network(obs)


@promise(n_actions=st.sampled_from([2, 1, 5]), size=st.sampled_from([1, 2, 5]))
def outputs_have_one_row_for_each_action(
    subject: Subject, space: gymnasium.Space, seed: int, n_actions: int, size: int
) -> None:
    """A batch of any size gives finite float32 outputs `[B, A, N]`, and is left as it was."""
    bench = _Bench(subject, space, seed, n_actions)
    obs, original = (strategies.observations(bench.layout, size, seed) for _ in range(2))
    raw = bench.predict(obs, deterministic=False)
    require_shape("the output", raw, size, n_actions, subject.agent.value.outputs)
    require(raw.dtype == torch.float32, f"the outputs are {raw.dtype}")
    require(raw.isfinite(), "the outputs are {}", raw)
    unchanged = map(torch.equal, leaves_of(obs).values(), leaves_of(original).values())
    require(all(unchanged), "the observations were changed in place")


@promise()
def outputs_of_rows_are_independent(subject: Subject, space: gymnasium.Space, seed: int) -> None:
    """Outside an update, the outputs for one observation do not depend on the others in its batch."""
    bench = _Bench(subject, space, seed)
    first, second = (
        bench.predict(map_tensors(partial(torch.index_select, dim=0, index=rows), bench.obs), False)[0]
        for rows in (torch.tensor([0, 0, 0]), torch.tensor([0, 1, 2]))
    )
    require_close(first, second, "an observation gives {} among its copies, but {} among others")


@promise()
def gradients_reach_the_weights(subject: Subject, space: gymnasium.Space, seed: int) -> None:
    """The outputs have a finite gradient that is not zero."""
    bench = _Bench(subject, space, seed)
    with in_training(bench.network), bench.context.seeded():
        raw = bench.network(bench.obs)
        require(raw.requires_grad, "the outputs are detached from the weights")
        total = (raw * torch.randn_like(raw)).sum()
        gradients = torch.autograd.grad(total, trainable(bench.network), materialize_grads=True)
    gradient = torch.cat([part.flatten() for part in gradients])
    require(gradient.isfinite() & gradient.any(), "the gradient is {}", gradient)


@promise()
def deterministic_outputs_have_no_noise(subject: Subject, space: gymnasium.Space, seed: int) -> None:
    """While its stream's `deterministic` is set, a part gives the same outputs whatever it would draw."""
    bench = _Bench(subject, space, seed)
    first, second = (bench.predict(bench.obs, seed=draws) for draws in (1, 2))
    require_close(first, second, "two deterministic predictions give {} and {}", 1e-6)


@promise()
def noise_is_fresh_for_each_update(subject: Subject, space: gymnasium.Space, seed: int) -> None:
    """A network that adds noise while it learns draws new noise for each pass."""
    bench = _Bench(subject, space, seed)
    with in_training(bench.network), bench.context.seeded():
        quiet, *noisy = bench.predict(bench.obs), *(bench.network(bench.obs) for _ in range(4))
    if not torch.allclose(quiet, noisy[0], atol=1e-6):
        require(any(not torch.equal(noisy[0], raw) for raw in noisy[1:]), "four passes all give {}", noisy[0])


@promise()
def a_copy_gives_the_same_outputs(subject: Subject, space: gymnasium.Space, seed: int) -> None:
    """A network built from another seed equals this one once it loads its `state_dict`, as a target does."""
    bench, copy = _Bench(subject, space, seed), _Bench(subject, space, seed + 1)
    copy.network.load_state_dict(bench.network.state_dict())
    require_close(bench.predict(bench.obs), copy.predict(bench.obs), "the network gives {}, and its copy {}")


@promise()
def statistics_ignore_rows_that_are_not_live(subject: Subject, space: gymnasium.Space, seed: int) -> None:
    """`observe` takes nothing from a row that is not live."""
    outputs = []
    for rows in ([0, 1, 0], [0, 1, 2]):
        bench = _Bench(subject, space, seed)
        if not hasattr(bench.network, "observe"):
            raise NotApplicable("the network has no `observe`")
        obs = map_tensors(partial(torch.index_select, dim=0, index=torch.tensor(rows)), bench.obs)
        with torch.no_grad(), bench.context.seeded():
            bench.network.observe(obs, torch.tensor([True, True, False]))
        outputs.append(bench.predict(bench.obs))
    require_close(outputs[0], outputs[1], "the outputs are {}, but {} after another row that was not live")
