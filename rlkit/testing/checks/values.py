"""The promises of a value model. Its raw outputs come from its own head, which may add to them."""

import gymnasium
import torch
from hypothesis import strategies as st
from torch import Tensor, nn

from rlkit.core.backup import pick
from rlkit.core.data import Atoms, Batch, Loss
from rlkit.core.objective import Objective
from rlkit.testing import strategies
from rlkit.testing.promises import Promises, require, require_close, require_shape
from rlkit.testing.subject import Subject

promise = Promises("value", cost=2)
Mixture = list[tuple[float, float]]
_ROWS, _ACTIONS, _FEATURES = 2, 3, 4
_scales = st.sampled_from([1.0, 0.0, 100.0])


class _Bench:
    """A value model, and its head on two rows of features."""

    def __init__(self, subject: Subject, seed: int, scale: float = 1.0) -> None:
        layout = strategies.layout_of(gymnasium.spaces.Discrete(1), _ACTIONS)
        self.context = context = subject.context(layout, seed=seed)
        self.value = context.build("value", subject.part)

        def build(features: int, outputs: int) -> nn.Module:
            self.last = nn.Linear(features, _ACTIONS * outputs)
            for parameter in self.last.parameters():
                parameter.data *= 2 * scale
            return nn.Sequential(self.last, nn.Unflatten(1, (_ACTIONS, outputs)))

        with context.seeded():
            self.head = subject.part.head(context.child("head"), _FEATURES, build)
            self.features = torch.randn(_ROWS, _FEATURES)
            self.raw = self.head(self.features).detach()
            self.atoms = self.value.atoms(self.raw)

    def target(self, *mixtures: Mixture) -> Atoms:
        """`[B, K * M]`: each of a row's K values is a distribution with all its M atoms there."""
        count, size = max(map(len, mixtures)), self.atoms.values.shape[-1]
        padded = torch.tensor([[*row, *[(0.0, 0.0)] * (count - len(row))] for row in mixtures])
        values, probs = padded.repeat_interleave(size, dim=1).unbind(-1)
        return Atoms(values, probs / size)

    def loss(self, *mixtures: Mixture, raw: Tensor | None = None) -> Loss:
        with self.context.seeded():
            return self.value.loss((self.raw if raw is None else raw)[:, 0], self.target(*mixtures))


@promise(seed=strategies.seeds(), scale=_scales)
def atoms_are_distributions(subject: Subject, seed: int, scale: float) -> None:
    """Raw outputs of any size give finite values `[B, A, M]`, with probabilities that sum to one."""
    values, probs = _Bench(subject, seed, scale).atoms
    require_shape("values", values, _ROWS, _ACTIONS, values.shape[-1])
    require_shape("probs", probs, *values.shape)
    require(values.isfinite() & (probs >= 0), "the values are {}, with probabilities {}", values, probs)
    require((probs.sum(-1) - 1).abs() < 1e-4, "the probabilities sum to {}", probs.sum(-1))


@promise(target=strategies.mixtures(), seed=strategies.seeds(), scale=_scales)
def losses_are_finite(subject: Subject, target: Mixture, seed: int, scale: float) -> None:
    """Each row has a finite loss with a finite gradient, and an error that is not negative."""
    bench = _Bench(subject, seed, scale)
    loss, error = bench.loss(target, target, raw=bench.raw.requires_grad_())
    require_shape("loss", loss, _ROWS)
    require_shape("error", error, _ROWS)
    require(
        loss.isfinite() & error.isfinite() & (error >= 0), "the loss is {}, and the error {}", loss, error
    )
    (gradient,) = torch.autograd.grad(loss.sum(), bench.raw)
    require(gradient.isfinite(), "the gradient is {}", gradient[:, 0])


@promise(target=strategies.mixtures(), ignored=strategies.values(), seed=strategies.seeds())
def masked_actions_never_matter(subject: Subject, target: Mixture, ignored: float, seed: int) -> None:
    """Target atoms of probability zero, which is what illegal actions become, do not change the loss."""
    plain, padded = (_Bench(subject, seed).loss(row, row) for row in (target, [(ignored, 0.0), *target]))
    require_close(plain.loss, padded.loss, "the loss is {}, but {} with an atom of no mass at `ignored`")
    require_close(plain.error, padded.error, "the error is {}, but {} with an atom of no mass at `ignored`")


@promise(target=strategies.mixtures(), other=strategies.values(), seed=strategies.seeds())
def rows_are_independent(subject: Subject, target: Mixture, other: float, seed: int) -> None:
    """A row's atoms, loss and error do not depend on the other rows."""
    results = []
    for second, scale in ((target, 1.0), ([(other, 1.0)], 0.5)):
        bench = _Bench(subject, seed)
        raw = bench.raw * torch.tensor([1.0, scale])[:, None, None]
        with bench.context.seeded():
            mean = bench.value.atoms(raw).mean()[0]
        results.append([mean, *(field.reshape(-1)[0] for field in bench.loss(target, second, raw=raw))])
    for name, first, changed in zip(("mean", "loss", "error"), *results, strict=True):
        require_close(
            first, changed, f"the first row's {name} goes from {{}} to {{}} when the second changes"
        )


@promise(target=strategies.mixtures(), weight=st.sampled_from([0.1, 0.0, 2.0]), seed=strategies.seeds())
def importance_weights_scale_the_loss(subject: Subject, target: Mixture, weight: float, seed: int) -> None:
    """A row's weight scales that row's gradient and no other's."""
    gradients = []
    for weights in (torch.ones(_ROWS), torch.tensor([weight, 1.0])):
        bench, unused = _Bench(subject, seed), [None] * len(Batch._fields)
        batch = Batch._make(unused)._replace(action=torch.zeros(_ROWS, dtype=torch.int64), weight=weights)
        objective = Objective(subject.agent.target, bench.value, subject.agent.policy, torch.zeros(()))  # type: ignore[arg-type]
        with bench.context.seeded():
            loss, _ = objective.loss(bench.raw.requires_grad_(), batch, bench.target(target, target))
        gradients.append(pick(torch.autograd.grad(loss, bench.raw)[0], batch.action))
    require_close(gradients[1], weights[:, None] * gradients[0], "the gradient is {}, not {}")


@promise(cost=5, atom=st.sampled_from([0.0, 1.0, 0.25, 0.75]), seed=strategies.seeds())
def the_loss_leads_to_the_target(subject: Subject, atom: float, seed: int) -> None:
    """Descending the loss brings the mean to a certain return, also to one that lies exactly on an atom."""
    # A value that the model gave once is one that it can give.
    own = _Bench(subject, seed).atoms.values[0, 0]
    goal, bench = own[round(atom * (len(own) - 1))], _Bench(subject, seed, scale=0.0)
    bias, target = bench.last.bias, bench.target(*[[(float(goal), 1.0)]] * _ROWS)
    # Rprop, because it needs no learning rate.
    size, direction = torch.full_like(bias, 0.05), torch.zeros_like(bias)
    with bench.context.seeded():
        for _ in range(40):
            loss = bench.value.loss(bench.head(bench.features)[:, 0], target).loss.sum()
            previous, direction = direction, torch.autograd.grad(loss, bias)[0].sign()
            size = size * torch.where(previous * direction < 0, 0.5, 1.2)
            bias.data -= size * direction
        start, end = bench.atoms.mean()[0, 0], bench.value.atoms(bench.head(bench.features)).mean()[0, 0]
    allowed = 0.25 * (start - goal).abs() + 0.1 * (own.max() - own.min()) + 0.05
    require(
        (end - goal).abs() <= allowed, "the mean goes from {} to {}, but the target is {}", start, end, goal
    )
