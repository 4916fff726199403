import math

import gymnasium
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import rlkit
from rlkit.parts import Atoms, Context, DivergenceError, Mlp
from rlkit.testing import small_spec, strategies
from rlkit_rainbow import C51, Iqn, Quantile

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
LAYOUT = strategies.layout_of(gymnasium.spaces.Box(-1, 1, (3,)), 2)
five_outputs = st.lists(st.floats(-5, 5, width=32), min_size=5, max_size=5)


def atoms_of(pairs):
    return Atoms(*(torch.tensor([column], dtype=torch.float32) for column in zip(*pairs, strict=True)))


def c51(**fields):
    return C51(**fields).build(Context(LAYOUT))


def naive_projection(pairs, count, low, high):
    masses = [0.0] * count
    for value, mass in pairs:
        position = (min(max(value, low), high) - low) / (high - low) * (count - 1)
        below = min(math.floor(position), count - 2)
        masses[below] += mass * (below + 1 - position)
        masses[below + 1] += mass * (position - below)
    return masses


@quick
@given(strategies.mixtures(), five_outputs)
def test_c51_is_the_divergence_from_the_papers_projection(pairs, logits):
    model, wanted = c51(n_atoms=5, v_min=-3, v_max=7), naive_projection(pairs, 5, -3, 7)
    assert model.project(atoms_of(pairs))[0].tolist() == pytest.approx(wanted, abs=1e-5)

    probs = [math.exp(logit) / sum(map(math.exp, logits)) for logit in logits]
    divergence = sum(m * math.log(m / p) for m, p in zip(wanted, probs, strict=True) if m > 0)
    loss, error = model.loss(torch.tensor([logits]), atoms_of(pairs))
    assert [loss.item(), error.item()] == pytest.approx([divergence] * 2, abs=1e-4)


def test_a_target_on_an_atom_keeps_its_mass():
    assert c51(n_atoms=3, v_min=-1, v_max=1).project(atoms_of([(0, 1)])).tolist() == [[0, 1, 0]]
    spec = C51(n_atoms=124, v_min=-10, v_max=10)
    on_each = Atoms(spec.support()[:, None], torch.ones(124, 1))
    torch.testing.assert_close(spec.build(Context(LAYOUT)).project(on_each), torch.eye(124))


@quick
@given(st.floats(-1e6, 1e6, width=32), st.sampled_from([1, 1e-3, 1e-6]))
def test_the_default_support_keeps_the_mean_of_returns_of_any_size(value, scale):
    masses = c51().project(atoms_of([(value * scale, 1)]))[0]
    assert masses.sum().item() == pytest.approx(1)
    assert (masses @ C51().support()).item() == pytest.approx(value * scale, rel=1e-5, abs=1e-6)


def test_far_atoms_do_not_swamp_an_untrained_mean():
    raw = torch.randn(100, 2, 51, generator=torch.Generator().manual_seed(0))
    assert c51().atoms(raw).mean().abs().max() < 5


def test_a_return_beyond_the_default_support_stops_the_run():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 1e7 * reward)
    with pytest.raises(DivergenceError, match=r"size 1.*e\+07 lies beyond C51's support"):
        rlkit.Agent(env, small_spec(value=C51()), seed=0).learn(20)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"v_max": 10}, "both"),
        ({"n_atoms": 5}, "too few"),
        ({"v_min": 1, "v_max": 1}, "no room"),
        ({"v_min": 2, "v_max": 1}, "no room"),
    ],
)
def test_a_support_that_cannot_work_is_refused(fields, reason):
    with pytest.raises(ValidationError, match=reason):
        C51(**fields)


def naive_quantile_loss(quantiles, fractions, pairs, kappa):
    """The loss, and its slope along each quantile."""
    loss, slopes = 0.0, []
    for quantile, fraction in zip(quantiles, fractions, strict=True):
        slopes.append(0.0)
        for value, mass in pairs:
            gap = value - quantile
            weight = mass * abs(fraction - (gap < 0)) / kappa
            loss += weight * (gap**2 / 2 if abs(gap) <= kappa else kappa * (abs(gap) - kappa / 2))
            slopes[-1] -= weight * max(-kappa, min(kappa, gap))
    return loss, slopes


@quick
@given(strategies.mixtures(), five_outputs, st.sampled_from([0.1, 1.0, 10.0]), st.booleans())
def test_quantiles_take_the_papers_quantile_huber_loss(pairs, quantiles, kappa, implicit):
    fractions = [0.02, 0.9, 0.5, 0.33, 0.7] if implicit else [0.1, 0.3, 0.5, 0.7, 0.9]
    model = (Iqn if implicit else Quantile)(n_quantiles=5, kappa=kappa)
    raw = torch.tensor([quantiles + fractions * implicit], requires_grad=True)
    loss, error = model.loss(raw, atoms_of(pairs))
    loss.backward()

    expected, slopes = naive_quantile_loss(quantiles, fractions, pairs, kappa)
    mean = sum(quantiles) / 5
    assert loss.item() == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert raw.grad[0].tolist() == pytest.approx(slopes + [0] * 5 * implicit, abs=1e-5)
    assert error.item() == pytest.approx(abs(sum(v * p for v, p in pairs) - mean), rel=1e-4, abs=1e-4)
    assert model.atoms(raw[None]).mean().item() == pytest.approx(mean, abs=1e-5)


@torch.no_grad()
def test_iqn_gives_each_action_its_quantile_at_the_fraction_beside_it():
    network = Context(LAYOUT).build(
        "network", Mlp(hidden=[], head="dueling"), Iqn(n_quantiles=4, n_cosines=5)
    )
    obs = strategies.observations(LAYOUT, 3, 0)
    for features, raw in zip(obs, network(obs), strict=True):
        for index, fraction in enumerate(raw[0, 4:].tolist()):
            cosines = torch.tensor([math.cos(math.pi * i * fraction) for i in range(5)])
            expected = network.head.head((features * network.head.embedding(cosines).relu())[None])
            torch.testing.assert_close(raw[:, index], expected[0, :, 0])


@torch.no_grad()
def test_iqn_draws_uniform_fractions_and_predicts_at_the_midpoints():
    context = Context(LAYOUT)
    network, obs = context.build("network", Mlp(hidden=[]), Iqn(n_quantiles=4)), torch.zeros(1, 3)
    drawn = torch.cat([network(obs)[0, 0, 4:] for _ in range(300)])
    assert (drawn.sort().values - torch.linspace(0, 1, len(drawn))).abs().max() < 0.03
    context.ledger.streams[0].deterministic = True
    assert network(obs)[0, 0, 4:].tolist() == [0.125, 0.375, 0.625, 0.875]
