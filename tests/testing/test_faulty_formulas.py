"""Rules, policies, networks, losses and optimisers with one fault each."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from rlkit import parts
from rlkit.parts import Atoms, Backup, Loss
from tests.testing.faults import Faults, assert_caught

FAULTS = Faults()
fault = FAULTS.add


def rule(check):
    return fault(check, parts.TargetSpec, "backup")


def greedy(step, bonus=None):
    return Backup.of_action(step.target_next.argmax(-1), bonus)


@rule("termination_never_bootstraps")
def next_value_in_the_bonus(self, step):
    return greedy(step, bonus=0.1 * step.target_next.amax(-1))


@rule("truncation_bootstraps")
def no_bootstrap(self, step):
    return Backup.of_value(step, torch.zeros(len(step.action)))


@rule("masked_actions_never_matter")
def argmax_before_the_mask(self, step):
    return Backup.of_action(step.next_atoms.mean().argmax(-1))


@rule("masked_actions_never_matter")
def mellowmax_over_all_actions(self, step):
    return Backup.of_value(step, step.target_next.logsumexp(-1) - torch.tensor(step.mask.shape[1]).log())


@rule("targets_are_finite")
def masked_entropy(self, step):
    probs = step.target_next.softmax(-1)
    return Backup.of_value(step, (probs * (step.target_next - probs.log())).sum(-1))


@rule("backup_is_a_distribution")
def softmax_over_the_batch(self, step):
    return Backup.of_distribution(step.online_next.softmax(0))


@rule("rows_are_independent")
def max_over_the_whole_batch(self, step):
    return Backup.of_value(step, step.target_next.max().expand(len(step.action)))


@rule("backup_is_a_distribution")
def sarsa_without_the_executed_action(self, step):
    return Backup.of_action(step.next_action)


@rule("steps_can_be_traced")
def branch_on_a_value(self, step):
    return greedy(step) if step.target_next.max() > 0 else Backup.of_action(step.online_next.argmax(-1))


@rule("a_seed_fixes_the_run")
def global_random_numbers(self, step):
    return greedy(step, bonus=torch.full(step.action.shape, random.random()))


@fault("state_round_trips", parts.TargetSpec)
def unsaved_counter(self, context):
    count = torch.zeros(1)
    return SimpleNamespace(backup=lambda step: greedy(step, (1 / count.add_(1)).expand(len(step.action))))


@fault("compiled_equals_eager", parts.TargetSpec)
def clock_frozen_into_the_trace(self, context):
    clock = context.clock
    return SimpleNamespace(backup=lambda step: greedy(step, torch.full(step.action.shape, clock.steps / 50)))


def policy(check):
    return fault(check, parts.PolicySpec, "probabilities")


def mix(level, best, legal):
    return (1 - level) * best / best.sum(-1, keepdim=True) + level * legal / legal.sum(-1, keepdim=True)


@policy("ties_share_equally")
def first_of_equals(self, q, mask, level):
    return mix(level, torch.arange(q.shape[1]) == q.argmax(-1, keepdim=True), mask)


@policy("ties_share_equally")
def one_coin_for_all_envs(self, q, mask, level):
    score = torch.where(torch.rand(()) < level, 0.0, q - q.amax(-1, keepdim=True)) + torch.rand(q.shape[1])
    return (torch.arange(q.shape[1]) == score.masked_fill(~mask, -torch.inf).argmax(-1, keepdim=True)).float()


@policy("masked_actions_never_matter")
def explores_illegal_actions(self, q, mask, level):
    return mix(level, q == q.amax(-1, keepdim=True), torch.ones_like(mask))


@policy("a_higher_level_explores_more")
def inverted_epsilon(self, q, mask, level):
    return mix(1 - level, q == q.amax(-1, keepdim=True), mask)


@policy("probabilities_sum_to_one")
def temperature_of_zero(self, q, mask, level):
    return (q / level).softmax(-1)


@fault("levels_are_finite_and_not_negative", parts.Linear, "level")
def no_floor(self, time):
    return 1 - time / self.duration


@fault("outputs_of_rows_are_independent", parts.Dueling, "combine")
def dueling_mean_over_the_batch(self, rows):
    return rows[:, :1] + rows[:, 1:] - rows[:, 1:].mean()


class Noisy(nn.Linear):
    def forward(self, features):
        return super().forward(features) + self.noise()


@fault("noise_is_fresh_for_each_update", parts.LayerSpec)
def noise_drawn_once(self, context, inputs, outputs):
    layer, stream, noise = Noisy(inputs, outputs), context.stream(), torch.randn(outputs)
    layer.noise = lambda: 0 if stream.deterministic else noise
    return layer


@fault("deterministic_outputs_have_no_noise", parts.LayerSpec)
def noise_when_deterministic(self, context, inputs, outputs):
    layer, stream = Noisy(inputs, outputs), context.stream()
    layer.noise = lambda: stream.normal(outputs)
    return layer


@fault("a_copy_gives_the_same_outputs", parts.Mlp, "encoder")
def random_features_outside_the_state(self, context):
    layer, shift = Noisy(4, 4), torch.randn(4)
    layer.noise = lambda: shift
    return nn.Sequential(parts.Mlp.encoder(self, context), nn.AdaptiveAvgPool1d(4), layer)


@fault("importance_weights_scale_the_loss", parts.Scalar, "loss")
def loss_averaged_before_weighting(self, raw, target):
    error = raw[:, 0] - target.mean()
    return Loss(error.square().mean().expand(len(raw)), error.abs())


@fault("masked_actions_never_matter", parts.Scalar, "loss")
def target_atoms_all_weigh_the_same(self, raw, target):
    error = raw[:, 0] - target.values.mean(-1)
    return Loss(error.square(), error.abs())


class Categorical(parts.ValueSpec):
    @property
    def outputs(self):
        return 3

    def atoms(self, raw):
        return Atoms(torch.tensor([-1.0, 0.0, 1.0]).expand_as(raw), raw.softmax(-1))


@fault("the_loss_leads_to_the_target", Categorical, "loss")
def c51_loses_mass_on_an_atom(self, raw, target):
    place = target.values.clamp(-1, 1) + 1
    below, above = place.floor(), place.ceil()
    mass = torch.zeros_like(raw).scatter_add(1, below.long(), target.probs * (above - place))
    mass = mass.scatter_add(1, above.long(), target.probs * (place - below))
    loss = -(mass * raw.log_softmax(-1)).sum(-1)
    return Loss(loss, loss)


@fault("a_learning_rate_of_zero_changes_nothing", parts.OptimizerSpec)
def divides_by_the_learning_rate(self, context, weights):
    return SimpleNamespace(step=lambda gradient, rate: weights.sub_(gradient / (1 / rate) * (rate / rate)))


@fault("steps_go_downhill", parts.OptimizerSpec)
def moves_a_copy(self, context, weights):
    copy = weights.clone()
    return SimpleNamespace(step=lambda gradient, rate: copy.sub_(rate * gradient))


@pytest.mark.parametrize(("spec", "name"), FAULTS)
def test_a_faulty_part_fails_the_check_for_its_fault(spec, name):
    assert_caught(spec, name)
