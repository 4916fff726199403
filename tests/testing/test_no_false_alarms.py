"""Unusual parts that are right, and so must pass."""

from typing import Literal

import torch
from torch import nn

from rlkit.parts import (
    Backup,
    Batch,
    BufferSpec,
    LayerSpec,
    PolicySpec,
    TargetSpec,
    leaves_of,
    map_tensors,
    pick,
)
from rlkit.testing import conformance_tests


class AdvantageBonus(TargetSpec):
    kind: Literal["sound-bonus"] = "sound-bonus"

    def backup(self, step):
        gap = pick(step.target_now, step.action) - step.target_now.amax(-1)
        return Backup.of_action(step.target_next.argmax(-1), bonus=0.5 * gap)


class SampledRule(TargetSpec):
    kind: Literal["sound-sampled"] = "sound-sampled"

    def build(self, context):
        stream = context.stream()

        class Rule:
            def backup(self, step):
                noise = stream.normal(*step.online_next.shape)
                return Backup.of_action((step.online_next + noise).argmax(-1))

        return Rule()


class GumbelPolicy(PolicySpec):
    """Draws with torch's own generator, and returns one certain action."""

    kind: Literal["sound-gumbel"] = "sound-gumbel"

    def probabilities(self, q, mask, level):
        noise = -torch.log(-torch.log(torch.rand_like(q).clamp(1e-9, 1 - 1e-7)))
        score = (q - q.amax(-1, keepdim=True)) / level.clamp(min=1e-6) + noise
        return (torch.arange(q.shape[1]) == score.argmax(-1, keepdim=True)).float()


class JitterLayer(nn.Linear):
    def forward(self, features):
        outputs = super().forward(features)
        return outputs if self.stream.deterministic else outputs + 0.1 * self.stream.normal(*outputs.shape)


class Jitter(LayerSpec):
    kind: Literal["sound-jitter"] = "sound-jitter"

    def build(self, context, inputs, outputs):
        layer = JitterLayer(inputs, outputs)
        layer.stream = context.stream()
        return layer


class NormalizedDropout(LayerSpec):
    kind: Literal["sound-dropout"] = "sound-dropout"

    def build(self, context, inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.Dropout(0.2))


class ReservoirBuffer:
    """Plain Python with no Ring. It folds windows as they fill, and keeps a uniform sample of all time."""

    def __init__(self, context, capacity):
        self.context, self.capacity, self.stream = context, capacity, context.stream()
        self.open, self.kept, self.seen = [[] for _ in range(context.n_envs)], [], 0

    def add(self, transition):
        for env, steps in enumerate(self.open):
            step = map_tensors(lambda tensor, env=env: tensor[env].clone(), transition)
            if not step.live:
                continue
            if step.first:
                steps.clear()
            steps.append(step)
            self.blank = self.fold([step])._replace(weight=torch.zeros(()))
            while steps and (len(steps) == self.context.n_steps or step.terminated or step.truncated):
                self.keep(self.fold(steps))
                steps.pop(0)

    def fold(self, steps):
        first, last, gamma = steps[0], steps[-1], self.context.gamma
        reward = sum(gamma**age * step.reward for age, step in enumerate(steps))
        discount = gamma ** len(steps) * ~last.terminated
        after = last.next_obs, last.next_mask, last.next_action
        return Batch(
            first.obs, first.mask, first.action, reward, discount, *after, torch.ones(()), first.action
        )

    def keep(self, row):
        self.seen += 1
        if len(self.kept) < self.capacity:
            self.kept.append(row)
        elif (place := int(self.stream.integers(self.seen))) < self.capacity:
            self.kept[place] = row

    def sample(self, size):
        rows = self.kept or [self.blank]

        def stack(cells):
            if isinstance(cells[0], dict):
                return {name: stack([leaves_of(cell)[name] for cell in cells]) for name in cells[0]}
            return None if cells[0] is None else torch.stack(cells)

        drawn = self.stream.integers(len(rows), size)
        return map_tensors(lambda column: column[drawn], Batch(*map(stack, zip(*rows, strict=True))))

    def take_errors(self, batch, errors):
        pass


class Reservoir(BufferSpec):
    kind: Literal["sound-reservoir"] = "sound-reservoir"
    capacity: int = 1000

    def build(self, context):
        return ReservoirBuffer(context, self.capacity)


test_parts_that_draw_or_add_a_bonus = conformance_tests(
    AdvantageBonus, SampledRule, GumbelPolicy, Jitter, NormalizedDropout, skip=["compiled_equals_eager"]
)
# Its Python lists are neither traced nor saved, which the suite rightly objects to.
test_a_reservoir = conformance_tests(
    Reservoir, skip=["compiled_equals_eager", "steps_can_be_traced", "state_round_trips"]
)
