"""Buffers, syncs and learners with one fault each, of kinds that RL libraries have had."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from rlkit import parts
from rlkit.parts import Atoms, Descent, Ring
from tests.testing.faults import Faults, assert_caught

FAULTS = Faults()
fault = FAULTS.add


def ring_buffer(spec, context, adding=lambda step: step, drawing=None, giving=lambda batch, ring: batch):
    ring, stream = Ring(context, spec.capacity), context.stream()
    draw = drawing or Ring.draw
    return SimpleNamespace(
        add=lambda step: ring.add(adding(step)),
        sample=lambda size: giving(ring.batch(draw(ring, stream, size)), ring),
        take_errors=lambda batch, errors: None,
    )


def buffer(check):
    return fault(check, parts.RingSpec)


@buffer("truncation_bootstraps")
def time_limit_as_termination(self, context):
    return ring_buffer(self, context, lambda step: step._replace(terminated=step.terminated | step.truncated))


@buffer("termination_never_bootstraps")
def both_flags_as_truncation(self, context):
    return ring_buffer(
        self, context, lambda step: step._replace(terminated=step.terminated & ~step.truncated)
    )


@buffer("returns_only_what_was_added")
def stores_autoreset_steps(self, context):
    return ring_buffer(self, context, lambda step: step._replace(live=torch.ones_like(step.live)))


@buffer("returns_only_what_was_added")
def keeps_the_reused_array(self, context):
    given = []

    def giving(batch, ring):
        return batch._replace(obs=parts.map_tensors(lambda leaf: leaf[batch.slots * 0], given[-1].obs))

    return ring_buffer(self, context, lambda step: given.append(step) or step, giving=giving)


@buffer("windows_never_cross_episodes_or_envs")
def n_step_runs_past_an_abandoned_episode(self, context):
    ended = torch.ones(context.n_envs, dtype=torch.bool)

    def adding(step):
        first = ended.clone()
        ended.copy_(step.terminated | step.truncated | ~step.live)
        return step._replace(first=first)

    return ring_buffer(self, context, adding)


@buffer("windows_never_cross_episodes_or_envs")
def next_observation_from_the_next_slot(self, context):
    def giving(batch, ring):
        return batch._replace(next_obs=ring.batch((batch.slots + context.n_envs) % ring.n_slots).obs)

    return ring_buffer(self, context, giving=giving)


@buffer("windows_never_cross_episodes_or_envs")
def rewards_of_another_env(self, context):
    return ring_buffer(self, context, lambda step: step._replace(reward=step.reward.flip(0)))


@buffer("truncation_bootstraps")
def full_discount_for_a_short_window(self, context):
    full = context.gamma**context.n_steps
    return ring_buffer(
        self, context, giving=lambda batch, _: batch._replace(discount=batch.discount.sign() * full)
    )


@buffer("windows_span_n_steps")
def ignores_n_steps(self, context):
    return ring_buffer(self, context, lambda step: step._replace(first=torch.ones_like(step.first)))


@buffer("every_step_can_be_drawn")
def draws_from_the_first_env_only(self, context):
    def drawing(ring, stream, size):
        return ring.recent(stream.integers(ring.sizes[0], size), torch.zeros(size, dtype=torch.int64))

    return ring_buffer(self, context, drawing=drawing)


@buffer("weights_oppose_priorities")
def weights_in_proportion_to_priorities(self, context):
    ring, stream = Ring(context, self.capacity), context.stream()
    priority = torch.zeros(ring.n_slots)

    def sample(size):
        batch = ring.batch(stream.choice(priority.expand(size, -1)))
        return batch._replace(weight=batch.weight * priority[batch.slots])

    def add(step):
        priority[ring.head()] = step.live.float()
        ring.add(step)

    return SimpleNamespace(
        add=add, sample=sample, take_errors=lambda b, e: priority.index_put_((b.slots,), e)
    )


def copying(context, learner_parts, due, tensors=lambda network: network.state_dict().values()):
    target = learner_parts.copy_network(context)

    def after_step():
        if due():
            for ours, theirs in zip(tensors(target), tensors(learner_parts.network), strict=True):
                ours.copy_(theirs)

    return SimpleNamespace(network=target, after_step=after_step, after_update=lambda: None)


@fault("running_statistics_follow_too", parts.SyncSpec)
def copies_parameters_only(self, context, learner_parts):
    return copying(context, learner_parts, context.ticker("copies", 10).due, nn.Module.parameters)


@fault("syncs_do_not_depend_on_n_envs", parts.SyncSpec)
def interval_by_remainder(self, context, learner_parts):
    return copying(context, learner_parts, lambda: context.clock.steps % 501 == 0)


@fault("no_gradient_reaches_the_target", parts.SyncSpec)
def shares_the_online_weights(self, context, learner_parts):
    sync = copying(context, learner_parts, lambda: False)
    sync.network.load_state_dict(learner_parts.network.state_dict(), assign=True)
    return sync


class Replaying(parts.DescentSpec):
    uses_replay = True


def replaying(spec, context, given, adding=lambda step: step, fitting=None, updates=None):
    network, objective, replay = given.network, given.objective, given.buffer
    descent, updates = Descent(context, spec, network, objective), updates or context.ticker("rounds", 2).due

    def fit(descent, batch, target):
        return descent.fit(batch, target)

    def update():
        batch = replay.sample(8)
        replay.take_errors(batch, (fitting or fit)(descent, batch, objective.target(batch, network, network)))

    step = context.compile("update", update)
    return SimpleNamespace(
        observe=lambda transition: replay.add(adding(transition)),
        learn=lambda: [step.run() for _ in range(updates())],
    )


def learner(check):
    return fault(check, Replaying)


@learner("truncation_bootstraps")
def learner_ends_at_a_time_limit(self, context, given):
    return replaying(self, context, given, lambda t: t._replace(terminated=t.terminated | t.truncated))


@learner("termination_never_bootstraps")
def learner_never_terminates(self, context, given):
    return replaying(self, context, given, lambda t: t._replace(terminated=t.terminated & False))


@learner("rows_that_are_not_live_never_matter")
def learner_learns_from_resets(self, context, given):
    return replaying(self, context, given, lambda t: t._replace(live=t.live | True))


@learner("masked_actions_never_matter")
def learner_drops_the_mask(self, context, given):
    return replaying(self, context, given, lambda t: t._replace(next_mask=t.next_mask | True))


@learner("targets_never_cross_episodes_or_envs")
def learner_joins_episodes(self, context, given):
    return replaying(self, context, given, lambda t: t._replace(first=t.first & False))


@learner("importance_weights_scale_the_loss")
def learner_drops_the_weights(self, context, given):
    def fitting(descent, batch, target):
        return descent.fit(batch._replace(weight=torch.ones(8)), target)

    return replaying(self, context, given, fitting=fitting)


@learner("errors_are_free_of_importance_weights")
def priority_from_the_weighted_error(self, context, given):
    return replaying(
        self, context, given, fitting=lambda d, batch, target: batch.weight * d.fit(batch, target)
    )


@learner("no_gradient_reaches_the_target")
def differentiates_its_target(self, context, given):
    def fitting(descent, batch, _):
        with torch.enable_grad():
            values = batch.reward[:, None] + batch.discount[:, None] * given.network(batch.next_obs)[:, 0]
        return descent.fit(batch, Atoms(values, torch.ones_like(values)))

    return replaying(self, context, given, fitting=fitting)


@learner("the_replay_ratio_does_not_depend_on_n_envs")
def one_update_for_each_vector_step(self, context, given):
    return replaying(self, context, given, updates=lambda: 1)


@pytest.mark.parametrize(("spec", "name"), FAULTS)
def test_a_faulty_part_fails_the_check_for_its_fault(spec, name):
    assert_caught(spec, name)
